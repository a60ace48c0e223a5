"""Making tensors from Python and NumPy data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public, tensor_attribute, unobserved
from eagerflow._core.dispatch.entry import if_so_already
from eagerflow._core.dispatch.views import window_of
from eagerflow._core.launch import launch
from eagerflow._core.machine import is_array
from eagerflow._core.memory.exchange import can_share, copy_of_array, share_array
from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, as_device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import MAX_DIMS, NUMBER_SPECS, Size, contiguous_spec
from eagerflow._core.values.tensor import Tensor, on_memory, uninitialised
from eagerflow._ops.arguments import as_ints
from eagerflow._ops.create.cuda_arrays import from_cuda_array

_NUMBERS = {bool, int, float, complex}
_NUMPY = (np.ndarray, np.generic)


def number_dtype(kind: type) -> DType:
    """The dtype that a Python number gives."""
    if kind is complex:
        return dtypes.get_default_dtype().to_complex()
    return dtypes.get_default_dtype() if kind is float else NUMBER_SPECS[kind].dtype


def placed(model: Tensor, device: Any) -> Any:
    """A `device=` argument, which by default is the model's."""
    return model.device if device is None else device


def _dtype_of(kind: Any) -> DType:
    return number_dtype(kind) if isinstance(kind, type) else dtypes.from_numpy_dtype(kind.newbyteorder("="))


def _checked_numeric(array: Any) -> Any:
    if array.dtype.kind not in "biufc" and array.dtype.name not in dtypes.BY_NAME:
        raise TypeError(f"tensor: expected numbers, got an array of {array.dtype}; convert with astype()")
    return array


def _for_numpy(data: Any, kinds: set[Any], depth: int = 0) -> Any:
    """Nested data with no tensors left in it. Adds the types of its elements to `kinds`."""
    if type(data) in _NUMBERS:
        kinds.add(type(data))
        return data
    if type(data) not in (list, tuple) and (item := _as_item(data, kinds, depth)) is not None:
        return item
    if depth == MAX_DIMS:
        raise ValueError(f"tensor: the data is nested more than {MAX_DIMS} deep")
    present = set(map(type, data))
    if present <= _NUMBERS:
        kinds |= present
        return data
    return [_for_numpy(each, kinds, depth + 1) for each in data]


def _as_item(data: Any, kinds: set[Any], depth: int) -> Any:
    """The same for a tensor, an array or a number of some subclass. None for a sequence."""
    if isinstance(data, Tensor):
        if data.numel() != 1:
            raise ValueError(
                f"tensor: only one element tensors can stand for numbers in a list, got shape "
                f"{tuple(data.shape)}; join tensors with stack()"
            )
        kinds.add(data.dtype._numpy)
        return data.item()
    if isinstance(data, _NUMPY):
        kinds.add(_checked_numeric(data).dtype)
        return data
    if isinstance(data, (int, float, complex)):
        kinds.add(next(kind for kind in NUMBER_SPECS if isinstance(data, kind)))
        return data
    if data.__class__ in (int, float):  # a size during a trace
        return _for_numpy(data.__class__(data), kinds, depth)
    if isinstance(data, (str, bytes)) or not isinstance(data, Sequence):
        error = RuntimeError if not isinstance(data, (str, bytes)) else ValueError if depth else TypeError
        raise error(f"tensor: expected numbers or nested sequences of them, got {type(data).__name__}")
    return None


def _from_nested(data: Any, dtype: DType | None) -> Tensor:
    kinds: set[Any] = set()
    data = _for_numpy(data, kinds)
    dtype = dtype or reduce(dtypes.promote_types, map(_dtype_of, kinds or {float}))
    try:
        array = launch(np.array, [data, np.float32 if dtype in dtypes.FLOAT8 else dtype._numpy])
    except (OverflowError, ValueError) as error:
        if isinstance(error, OverflowError) or "NaN" in str(error):
            raise RuntimeError(
                f"tensor: a value cannot be converted to {dtype} without overflow ({error})"
            ) from None
        raise ValueError(f"tensor: expected sequences of equal length at each depth ({error})") from None
    return copy_of_array(array, dtype, ours=True)


@public(method=False, factory=True, asks_classes=False, shortcuts=False)
def tensor(
    data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A copy of a number, nested sequences, an array or a tensor, with no history.

    Args:
        data: The values. Python's floats give float32 and its ints int64; an array keeps its dtype.
        dtype, device: Where given, the values are converted to these.
        requires_grad: Whether `backward` should find its gradient. Only floats and complex numbers have one.

    >>> torch.tensor([[1, 2], [3, 4]], dtype=torch.float32)
    tensor([[1., 2.],
            [3., 4.]])
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if isinstance(data, Tensor):
        result: Tensor = data.detach().to(device, dtype, copy=True)
    elif hasattr(data, "__array__"):
        result = copy_of_array(_checked_numeric(np.asarray(data)), dtype)
    else:
        result = _from_nested(data, dtype)
    if device is not None:
        result = result.to(device)
    return result if requires_grad is False else result.requires_grad_(requires_grad)


@public(function=False)
def new_tensor(
    input: Tensor, data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data`, by default in this tensor's dtype."""
    return tensor(data, dtype=dtype or input.dtype, device=placed(input, device), requires_grad=requires_grad)


@public(method=False, seen=False)
def from_numpy(ndarray: Any) -> Tensor:
    """A tensor on the array's memory.

    It has the shape and the dtype of `ndarray`, and a write to either shows in both. NumPy's floats are
    usually float64; `.float()` makes the float32 copy that layers expect.

    >>> torch.from_numpy(np.ones(2)).float()
    tensor([1., 1.])
    """
    if not is_array(ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(ndarray).__name__}; use tensor()")
    return share_array(ndarray)


def if_tensor_already(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Idle for a factory that is given a tensor, which no default device would move."""
    return len(arguments) == 1 and if_so_already(arguments, keywords) and local.mode.default_device is None


@public(method=False, factory=True, idle=if_tensor_already)
def as_tensor(data: Any, dtype: DType | None = None, device: Any = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where it can.

    Args:
        data: A tensor, a NumPy array, nested sequences or a number.
        dtype, device: Where they differ from those of `data`, the result is a copy.

    >>> array = np.array([1, 2])
    >>> x = torch.as_tensor(array)
    >>> array[0] = 7
    >>> x
    tensor([7, 2])
    """
    if isinstance(data, Tensor):
        return data if dtype is None and device is None else data.to(device, dtype)
    if hasattr(data, "__cuda_array_interface__"):
        return from_cuda_array(data).to(device, dtype)
    if device is not None and as_device(device) is not CPU:
        return tensor(data, dtype=dtype, device=device)
    kept = isinstance(data, np.ndarray) and (dtype is None or dtypes.as_dtype(dtype)._numpy == data.dtype)
    return from_numpy(data) if kept and can_share(_checked_numeric(data)) else tensor(data, dtype=dtype)


def constructed(arguments: tuple[Any, ...], dtype: DType, device: Any) -> Tensor:
    """The legacy constructors take sizes, or one sequence, array or tensor of values."""
    if len(arguments) == 1 and not isinstance(arguments[0], (int, float, np.generic, Size)):
        return as_tensor(arguments[0], dtype, device)
    return uninitialised(contiguous_spec(as_ints("Tensor", arguments or 0), dtype, as_device(device)))


def as_instance(input: Tensor, cls: type) -> Tensor:
    """A view of the whole tensor, of another class."""
    view = window_of(input, input._ef_memory.spec, 0)
    result = on_memory(view._ef_memory, view._ef_node, cls)
    result._base, result._ef_seen = view._base, view._ef_seen
    return result


@unobserved
def _new(cls: type, *arguments: Any, device: Any = None, **keywords: Any) -> Tensor:
    if keywords:
        raise TypeError(f"Tensor() takes no argument '{next(iter(keywords))}'; use tensor()")
    given = arguments[0] if arguments and isinstance(arguments[0], Tensor) else None
    source = constructed(arguments, dtypes.get_default_dtype() if given is None else given.dtype, device)
    return as_instance(source, cls) if source is given else on_memory(source._ef_memory, source._ef_node, cls)


def _initialise(self: Tensor, *arguments: Any, **keywords: Any) -> None:
    """`Tensor(2, 3)` is uninitialised and `Tensor([2, 3])` holds those values, in the default dtype."""


tensor_attribute("__new__", staticmethod(_new), seen=False)
tensor_attribute("__init__", _initialise, seen=False)  # takes what `__new__` has used
