"""All of the cases, and the public names that have none."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from cases import chores as chores
from cases import layers as layers
from cases import products as products
from cases import sparse as sparse
from cases import tensors as tensors
from cases import vision as vision
from cases.table import CASES, Case, T, find

_NAMESPACES = ("", "Tensor.", "F.", "nn.", "linalg.", "fft.", "special.", "signal.windows.")
# What computes nothing on a tensor's elements, or needs a GPU.
_WITHOUT_WORK = """
    *_enabled get_* set_* use_* is_* *seed register_* *_stats empty_cache can_cast promote_types result_type
    broadcast_shapes compile op_info typename numel nelement ndimension dim size stride storage_offset
    element_size data_ptr untyped_storage item tolist scalar_tensor as_subclass backward retain_grad
    requires_grad_ cuda pin_memory record_stream Module ModuleDict ModuleList Parameter* RNNBase RNNCellBase
    DataParallel Fill const_data_ptr dim_order module_load storage *_torch_function* factory_kwargs
    NLLLoss2d c*_indices row_indices indices values *se_dim sparse_resize_* resize_as_sparse_
    q_* qscheme storage_type
"""


def public_names() -> Iterator[str]:
    for prefix in _NAMESPACES:
        owner = find(prefix[:-1].replace("F", "nn.functional")) if prefix else T
        for name in getattr(owner, "__all__", None) or dir(owner):
            value = getattr(owner, name, None)
            is_op = issubclass(value, T.nn.Module) if inspect.isclass(value) else callable(value)
            if is_op and not name.startswith("_"):
                yield prefix + name


def _bare(name: str) -> str:
    """The method and the function in `nn.functional` of one name are one op with that in `eagerflow`."""
    return name.removeprefix("Tensor.").removeprefix("F.")


def _writing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, *arguments, **keywords: function(input.clone(), *arguments, **keywords)


def _in_place_cases() -> Iterator[Case]:
    """Each in-place form, on a copy of the first sample of its op."""
    firsts = {_bare(case.name): case for case in reversed(CASES)}
    for name in {_bare(name): name for name in public_names() if name.endswith("_")}.values():
        if _bare(name) not in firsts and (case := firsts.get(_bare(name)[:-1])):
            yield case._replace(name=name, function=_writing(find(name)))


def all_cases() -> list[Case]:
    return [*CASES, *_in_place_cases()]


def left_out() -> list[str]:
    """The public ops and layers that no case measures."""
    measured = {_bare(case.name) for case in all_cases()}
    return [
        name
        for name in public_names()
        if _bare(name) not in measured and not matches(name.rpartition(".")[2], _WITHOUT_WORK.split())
    ]


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, T.nn.Module):
        value = [*value.parameters(), *value.buffers()]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for each in value:
            yield from leaves_of(each)
    else:
        yield value


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def describe(arguments: Sequence[Any]) -> str:
    def shown(value: Any) -> str:
        if not isinstance(value, T.Tensor):
            return str(value)
        steps = value.stride() if value.layout is T.strided else value.shape
        sizes = "x".join(f"{size}{'' if step else '*'}" for size, step in zip(value.shape, steps))
        return f"{str(value.dtype).rpartition('.')[2]}[{sizes}]"

    given = [each for each in arguments if not isinstance(each, T.nn.Module)]
    return " ".join([shown(each) for each in leaves_of(given) if each is not None][:8])
