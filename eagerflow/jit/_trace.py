"""Making traces, checking them, freezing them and storing them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eagerflow._core.mode import switched, warn
from eagerflow._core.values.tensor import Tensor
from eagerflow.jit._calls import GuardError
from eagerflow.jit._program import form_of, left_as_found
from eagerflow.jit._replayer import Replayer, Source, TracerWarning
from eagerflow.jit._script import ScriptFunction, ScriptModule, TracedModule, loaded
from eagerflow.nn import Module
from eagerflow.testing import assert_close
from eagerflow.utils._pytree import TreeSpec, tree_leaves, tree_map_only

Call = tuple[tuple[Any, ...], dict[str, Any]]


def _as_call(example: Any, is_keywords: bool) -> Call:
    if is_keywords:
        if not isinstance(example, Mapping):
            raise TypeError(f"jit.trace: expected a dict of keyword inputs, got {type(example).__name__}")
        return (), dict(example)
    return tuple(example) if isinstance(example, (tuple, list)) else (example,), {}


def _is_mutable(tree: TreeSpec) -> bool:
    return tree.type in (list, dict) or any(map(_is_mutable, tree.children_specs))


def _traced(
    source: Source, example: Call, checks: Sequence[Call], tolerance: float, strict: bool
) -> Replayer:
    replayer = Replayer.of(source, *example)
    if obstacle := replayer.program.obstacle:
        warn(f"jit.trace: the model's Python will run on every call, since {obstacle}", TracerWarning)
        return replayer
    if strict and _is_mutable(replayer.program.result):
        warn(
            "jit.trace: the result has a list or a dict, whose items the trace fixes; pass strict=False",
            TracerWarning,
        )
    for call in checks:
        _check(replayer, source, call, tolerance)
    return replayer


def _check(replayer: Replayer, source: Source, call: Call, tolerance: float) -> None:
    def results(model: Any) -> list[Any]:
        args, kwargs = tree_map_only(Tensor, lambda each: each.detach().clone(), call)
        constants = [each for bound in replayer.bound for each in bound.program.constants.values()]
        with switched(grad_enabled=False), left_as_found([source.root, constants], values=True):
            return tree_leaves(tree_map_only(Tensor, lambda each: each.clone(), model(*args, **kwargs)))

    def replay(*args: Any, **kwargs: Any) -> Any:
        inputs: list[Tensor] = []
        bound = replayer.bound[0]
        if form_of((args, kwargs), inputs) == bound.program.form:
            try:  # with no native program, which a later call may never use
                return bound.program.lifted(*bound.tensors().values(), *inputs)
            except GuardError:
                pass
        return replayer(*args, **kwargs)

    expected = results(source)
    try:
        assert_close(results(replay), expected, rtol=tolerance, atol=1e-5, equal_nan=True)
    except AssertionError as error:
        warn(
            f"jit.trace: the trace's outputs differ from the model's on a second run: {error}",
            TracerWarning,
        )


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: None = None,
    check_trace: bool = True,
    check_inputs: Iterable[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
) -> Any:
    """Record a call of a module or a function. The result replays it, at any sizes, with none of its Python.

    If the model reads values on the host, this warns, and the result runs the model. `check_trace` compares
    the two on `check_inputs`, or on the example. With `strict`, lists and dicts in the result warn.
    """
    if isinstance(func, ScriptFunction) or (isinstance(func, ScriptModule) and func._ef_methods):
        return func
    if not callable(func):
        raise TypeError(f"jit.trace: expected a module or a function, got {type(func).__name__}")
    is_keywords = example_kwarg_inputs is not None
    if is_keywords == (example_inputs is not None):
        raise RuntimeError("jit.trace: expected either example_inputs or example_kwarg_inputs")
    example = example_kwarg_inputs if is_keywords else example_inputs
    owner = getattr(func, "__self__", None)
    if isinstance(func, Module) or (isinstance(owner, Module) and func == owner.forward):
        checks = check_inputs and [{"forward": each} for each in check_inputs]
        return trace_module(
            func if isinstance(func, Module) else owner, {"forward": example}, optimize, check_trace, checks,
            check_tolerance, strict, example_inputs_is_kwarg=is_keywords,
        )  # fmt: skip
    _warn_of(optimize)
    calls = [_as_call(each, is_keywords) for each in (check_inputs or [example])] if check_trace else []
    source = Source(func, owner if isinstance(owner, Module) else None)
    replayer = _traced(source, _as_call(example, is_keywords), calls, check_tolerance, strict)
    return ScriptFunction(replayer, getattr(func, "__name__", type(func).__name__))


def trace_module(
    mod: Any,
    inputs: Mapping[str, Any],
    optimize: None = None,
    check_trace: bool = True,
    check_inputs: Iterable[Mapping[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_inputs_is_kwarg: bool = False,
) -> TracedModule:
    """`trace` for each of the methods that `inputs` has an example for. The result shares the parameters."""
    if not isinstance(mod, Module) or not isinstance(inputs, Mapping):
        raise TypeError("jit.trace_module: expected a module, and a dict from its methods' names to inputs")
    _warn_of(optimize)
    checks, methods = list(check_inputs or [inputs]) if check_trace else [], {}
    for name, example in inputs.items():
        calls = [_as_call(each[name], example_inputs_is_kwarg) for each in checks if name in each]
        source = Source(mod if name == "forward" else getattr(mod, name), mod)
        methods[name] = _traced(
            source, _as_call(example, example_inputs_is_kwarg), calls, check_tolerance, strict
        )
    traced = TracedModule(mod)
    traced._ef_offer(methods)
    return traced


def _warn_of(optimize: Any) -> None:
    if optimize is not None:
        warn("jit.trace: optimize is deprecated, and every trace is optimized", FutureWarning)


def freeze(mod: Any, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True) -> Any:
    """A copy of a module in evaluation mode whose tensors are constants, which need no gradients.

    Of a trace's attributes and methods only `forward` and `preserved_attrs` stay. Without
    `optimize_numerics` its ops are not fused, so that they round as the model's do.
    """
    if not isinstance(mod, Module):
        raise RuntimeError(f"jit.freeze: expected a traced or scripted module, got {type(mod).__name__}")
    if mod.training:
        raise RuntimeError("jit.freeze: expected a module in evaluation mode; call eval() first")
    whole = copy.deepcopy(mod).requires_grad_(False)
    if not isinstance(whole, ScriptModule) or not whole._ef_methods:
        return whole
    frozen, kept = ScriptModule().eval(), ["forward", *(preserved_attrs or ())]
    frozen.original_name = whole.original_name
    frozen._ef_offer({name: each for name, each in whole._ef_methods.items() if name in kept})
    for name in {each.partition(".")[0] for each in kept[1:]} - frozen._ef_methods.keys():
        if not hasattr(whole, name):
            raise RuntimeError(f"jit.freeze: the module has no attribute {name!r} to preserve")
        if name in whole._buffers:
            frozen.register_buffer(name, whole._buffers[name])
        else:
            setattr(frozen, name, getattr(whole, name))
    for replayer in frozen._ef_methods.values():
        for bound in replayer.bound:
            bound.program.fuses &= optimize_numerics
    return frozen


def optimize_for_inference(mod: Any, other_methods: Sequence[str] | None = None) -> Any:
    """`freeze`, in evaluation mode. Batch norms are folded and ops fused when it first runs."""
    if not isinstance(mod, Module):
        raise RuntimeError(f"jit.optimize_for_inference: expected a module, got {type(mod).__name__}")
    return freeze(mod.eval(), other_methods)


def save(m: Any, f: Any, _extra_files: Mapping[str, Any] | None = None) -> None:
    """Write a trace, with its tensors, to a path or a binary file. Only eagerflow reads it."""
    if not isinstance(m, (ScriptModule, ScriptFunction)) or not m._ef_methods:
        raise TypeError(
            f"jit.save: expected a trace, got a {type(m).__name__}. jit.script records nothing; use jit.trace"
        )
    m.save(f, _extra_files)


def load(f: Any, map_location: Any = None, _extra_files: dict[str, Any] | None = None) -> ScriptModule:
    """Read what `save` wrote. It needs none of the model's code, and runs none from the file."""
    module, _ = loaded("jit.load", f, map_location, _extra_files)
    for name, data in (_extra_files or {}).items():
        _extra_files[name] = data.encode() if isinstance(data, str) else data  # type: ignore[index]
    return module
