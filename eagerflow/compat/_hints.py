"""The settings of PyTorch's compilers. Each is a hint: it is set and read, and no result depends on it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from eagerflow.compat._rows import Row, values


def _off(names: str) -> dict[str, bool]:
    return dict.fromkeys(names.split(), False)


# The defaults of those that scripts read, or patch for a while. Any other exists once it is set.
DYNAMO = _off("""
    allow_unspec_int_on_nn_module capture_dynamic_output_shape_ops capture_scalar_outputs compiled_autograd
    disable error_on_recompile fail_on_recompile_limit_hit suppress_errors verbose
""") | {
    "accumulated_cache_size_limit": 256, "accumulated_recompile_limit": 256, "assume_static_by_default": True,
    "automatic_dynamic_shapes": True, "cache_size_limit": 8, "force_parameter_static_shapes": True,
    "inline_inbuilt_nn_modules": True, "optimize_ddp": True, "recompile_limit": 8,
}  # fmt: skip
INDUCTOR = _off("""
    conv_1x1_as_mm coordinate_descent_check_all_directions coordinate_descent_tuning cpp_wrapper
    force_fuse_int_mm_with_mul freezing max_autotune max_autotune_gemm
""") | {"epilogue_fusion": True, "fx_graph_cache": True, "shape_padding": True}
_INDUCTOR_PARTS: dict[str, dict[str, Any]] = {
    "cpp": {"threads": -1},
    "trace": _off("enabled"),
    "triton": _off("cudagraphs cudagraph_skip_dynamic_graphs")
    | {"cudagraph_trees": True, "unique_kernel_names": True},
}


@contextmanager
def _patch(module: str, arg1: Any = None, arg2: Any = None, **changes: Any) -> Iterator[None]:
    """Set some for a block or a function: a name and its value, a dict, or keywords."""
    given = {} if arg1 is None else arg1 if isinstance(arg1, Mapping) else {arg1: arg2}
    with ExitStack() as undo:
        for path, value in {**given, **changes}.items():
            *above, name = path.split(".")
            holder = functools.reduce(getattr, above, importlib.import_module(module))
            if hasattr(holder, name):
                undo.callback(setattr, holder, name, getattr(holder, name))
            else:
                undo.callback(delattr, holder, name)
            setattr(holder, name, value)
        yield


def settings(defaults: Mapping[str, Any]) -> dict[str, Row]:
    return values(**defaults) | {"patch": lambda name: functools.partial(_patch, name.rpartition(".")[0])}


def inductor_settings() -> dict[str, Row]:
    return settings(INDUCTOR | {name: SimpleNamespace(**own) for name, own in _INDUCTOR_PARTS.items()})
