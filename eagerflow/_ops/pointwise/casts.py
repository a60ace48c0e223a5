"""Copies, casts, and the ways out to Python and NumPy."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.declaration import function_op
from eagerflow._core.dispatch.entry import for_dtypes, if_contiguous, if_on_host, if_so_already
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.memory.exchange import copy_of_array, item, numpy, peek
from eagerflow._core.memory.gate import is_protected, make_plain
from eagerflow._core.memory.pool import Array
from eagerflow._core.mode import InPlace, switched, warn
from eagerflow._core.tape import Leaf
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, as_device
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Unstrided, layout_of
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import require_tensor


class memory_format(enum.Enum):
    """The strides that a copy shows."""

    contiguous_format = 0
    preserve_format = None
    channels_last = 4
    channels_last_3d = 5

    def __repr__(self) -> str:
        return f"{dtypes.package_name()}.{self.name}"

    __str__ = __repr__


_CONTIGUOUS, _PRESERVE = memory_format.contiguous_format, memory_format.preserve_format


def formatted(spec: Spec, wanted: memory_format, dtype: DType | None = None) -> Spec:
    """The dense spec of a copy of `spec` in a memory format."""
    if wanted is _PRESERVE:
        return spec.compact(dtype)
    if not isinstance(wanted, memory_format):
        raise TypeError(f"expected a memory_format such as eagerflow.channels_last, got {wanted!r}")
    result = spec.like(dtype=dtype)
    if wanted is _CONTIGUOUS:
        return result
    if spec.ndim != wanted.value:
        raise RuntimeError(f"{wanted} needs a tensor of {wanted.value} dimensions, got shape {spec.shape}")
    return result.window(spec.shape, result.channels_last().strides)


@public(function=False, seen=False)
def is_contiguous(input: Tensor, memory_format: memory_format = _CONTIGUOUS) -> bool:
    """Whether the elements lie without gaps, in the format's order."""
    spec = input._ef_memory.spec
    if memory_format in (_CONTIGUOUS, _PRESERVE):
        return spec.contiguous
    return spec.ndim == memory_format.value and spec.laid_out_as(formatted(spec, memory_format))


def contiguous(input: Tensor, memory_format: memory_format = _CONTIGUOUS) -> Tensor:
    """This tensor if it is contiguous in the format, else a copy that is.

    The shape and the values stay. The default `memory_format` is row-major order, where any `view` works.

    >>> torch.arange(4).view(2, 2).T.contiguous().view(-1)
    tensor([0, 2, 1, 3])
    """
    if is_contiguous(input, memory_format):
        return input
    if memory_format is _PRESERVE:
        raise RuntimeError("contiguous: preserve_format names no order; leave memory_format out")
    return copy(input, formatted(input._ef_memory.spec, memory_format))


tensor_attribute("contiguous", contiguous, idle=if_contiguous)


@public(flag=InPlace.NONE)
def clone(input: Tensor, *, memory_format: memory_format = _PRESERVE) -> Tensor:
    """A copy with its own memory. Gradients flow through it.

    By default a dense tensor's copy has its strides. For a copy without history, use `detach().clone()`.

    >>> x = torch.zeros(2)
    >>> x.clone().add_(1), x
    (tensor([1., 1.]), tensor([0., 0.]))
    """
    require_tensor("clone", input)
    return copy(input, formatted(layout_of(input._ef_memory), memory_format))


def parse_to(
    arguments: tuple[Any, ...], dtype: Any, device: Any
) -> tuple[DType | None, Device | None, list[bool]]:
    """The dtype and the device among the positional forms of `to`, and the flags that follow."""
    flags = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            dtype, device = argument.dtype, argument.device
        elif isinstance(argument, (DType, type)):
            dtype = argument
        elif isinstance(argument, bool):
            flags.append(argument)
        elif argument is not None:
            device = argument
    return (
        None if dtype is None else dtypes.as_dtype(dtype),
        None if device is None else as_device(device),
        flags,
    )


def _to(
    input: Tensor,
    *arguments: Any,
    dtype: DType | None = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format = _PRESERVE,
) -> Tensor:
    """This tensor in another dtype, device or memory format: itself, if it is that already.

    With `non_blocking`, a copy between a device and pinned memory is only enqueued.

    Call it as `to(dtype)`, `to(device)`, `to(device, dtype)`, or `to(other)` for another tensor's two.
    `copy` asks for a new tensor in any case. Unlike `Module.to` it changes nothing, so keep the result.

    >>> torch.tensor([1.9, -1.9]).to("cpu", torch.int64)
    tensor([ 1, -1])
    """
    dtype, device, flags = parse_to(arguments, dtype, device)
    dtype, copy = dtype or input.dtype, copy or flags[1:] == [True]
    if device is None or device is input.device:
        return _converted(input, dtype, memory_format, copy)
    with switched(non_blocking=non_blocking or flags[:1] == [True]):
        return _converted(input, dtype, memory_format, True, device)


tensor_attribute("to", _to, idle=if_so_already)


def _converted(
    input: Tensor,
    dtype: DType,
    wanted: memory_format = _PRESERVE,
    force: bool = False,
    device: Device | None = None,
) -> Tensor:
    if not force and dtype is input.dtype and (wanted is _PRESERVE or is_contiguous(input, wanted)):
        return input
    if input.dtype.is_complex and not dtype.is_complex and dtype is not dtypes.bool_:
        warn("Casting complex values to real discards the imaginary part")
    layout = formatted(layout_of(input._ef_memory), wanted, dtype)
    return copy(input, layout if device is None else layout.on(device))


def _cast_method(name: str, dtype: DType) -> None:
    def cast(input: Tensor, *, memory_format: memory_format = _PRESERVE) -> Tensor:
        return _converted(input, dtype, memory_format)

    cast.__name__, cast.__doc__ = name, f"This tensor as {dtype}."
    tensor_attribute(name, cast, idle=for_dtypes(lambda own: own is dtype))


for _dtype in dtypes.ALL:
    if _dtype._method is not None:
        _cast_method(_dtype._method, _dtype)


def _if_alike(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    if len(arguments) != 2 or keywords or type(arguments[1]) is not Tensor:
        return False
    spec = arguments[1]._ef_memory.spec
    return if_so_already((arguments[0], spec.dtype, spec.device), keywords)


@public(function=False, idle=_if_alike)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """This tensor in the dtype of `other`, and on its device."""
    return _converted(input, other.dtype, _PRESERVE, input.device is not other.device, other.device)


def cpu(input: Tensor, memory_format: memory_format = _PRESERVE) -> Tensor:
    """This tensor in the host's memory."""
    return _converted(input, input.dtype, memory_format, input.device is not CPU, CPU)


tensor_attribute("cpu", cpu, idle=if_on_host)


@public(function=False)
def copy_(input: Tensor, other: Any, non_blocking: bool = False) -> Tensor:
    """Write `other`, broadcast and cast, into this tensor. `non_blocking` is as for `to`."""
    if non_blocking:
        with switched(non_blocking=True):
            return assign(input, other)
    return assign(input, other)


@public()
def zero_(input: Tensor) -> Tensor:
    """Write zeros into this tensor."""
    return assign(input, 0, "zero_")


@public(method=False)
@function_op(Kind.VIEW, repeats=True)
def detach(input: Tensor) -> Tensor:
    """A tensor on the same memory that records nothing.

    No gradient flows back through it. A write to either shows in both; `detach().clone()` is a separate copy.

    >>> x = torch.tensor(3.0, requires_grad=True)
    >>> (x * x.detach()).backward()
    >>> x.grad
    tensor(3.)
    """
    return on_memory(input._ef_memory)


tensor_attribute("detach", detach)


@public(function=False)
def detach_(input: Tensor) -> Tensor:
    """Cut this tensor off from the tape."""
    input._ef_node = input._base = None
    if input._ef_twin is not None:
        input._ef_twin.leave(input)
    return input


def _set_data(input: Tensor, value: Tensor) -> None:
    require_tensor("data", value, "value")
    if input.requires_grad and not value.dtype._inexact:
        raise RuntimeError(f"data: a tensor that requires grad must stay floating point, got {value.dtype}")
    if isinstance(input._ef_memory, Unstrided) != isinstance(value._ef_memory, Unstrided):
        raise RuntimeError(
            f"data: a tensor of {input.layout} cannot take data of {value.layout}; make a new tensor"
        )
    if input._ef_stands_for is not None:
        raise RuntimeError(f"data: this is a read-only copy of {input._ef_stands_for}; change the original")
    if is_protected(input._ef_memory.storage):
        return
    make_plain(value._ef_memory.storage)
    input._ef_memory, input._base = value._ef_memory, None
    if (
        input._ef_leaf is not None
        and input._ef_leaf._spec.shape == value.shape
        and input._ef_leaf._spec.dtype is value.dtype
        and input._ef_leaf._spec.device is value.device
    ):
        input._ef_leaf._spec = value._ef_memory.spec
    elif input._ef_leaf is not None:  # graphs recorded before this still end in a leaf of the old shape
        hooks, input._ef_leaf = input._ef_leaf._hooks, Leaf(input)
        input._ef_leaf._hooks = hooks
        if type(input._ef_node) is Leaf:
            input._ef_node = input._ef_leaf


tensor_attribute(
    "data", property(detach, _set_data, doc="The same memory, unrecorded. Assigning repoints it.")
)


@public(method=False, shortcuts=False)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@public(seen=False)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.dtype.is_floating_point


@public(method=False, seen=False)
def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


def _as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    if copy or (dtype is not None and dtype != input.dtype._numpy):
        if copy is False:
            raise ValueError(f"cannot give a tensor of {input.dtype} as {dtype} without a copy")
        return peek(input).astype(dtype or input.dtype._numpy, order="C")
    return numpy(input)


def _wrap_array(input: Tensor, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
    """What a NumPy function such as `np.exp` computed from a tensor, as a tensor if its dtype allows."""
    try:
        return copy_of_array(array)
    except TypeError:
        return array


@public(function=False, shortcuts=False)
def tolist(input: Tensor) -> Any:
    """The elements as nested Python lists."""
    return peek(input).tolist()


tensor_attribute("item", item, shortcuts=False)
tensor_attribute("numpy", numpy, shortcuts=False)


def _as_bool(input: Tensor) -> bool:
    if numel(input) != 1:
        raise RuntimeError(
            f"the truth of a tensor with {numel(input)} elements is ambiguous; use any() or all()"
        )
    return bool(item(input))


def _as_index(input: Tensor) -> int:
    if input.dtype is dtypes.bool_:  # NumPy asks for an index first, and takes a mask only if there is none
        raise TypeError("a bool tensor is a mask, not an index; use int(tensor) for 0 or 1")
    if input.dtype._inexact or numel(input) != 1:
        raise TypeError("only an integer tensor of a single element can be used as an index")
    return int(item(input))


def _as_number(kind: Callable[[Any], Any]) -> Callable[[Tensor], Any]:
    def convert(input: Tensor) -> Any:
        if numel(input) != 1:
            raise ValueError(f"a tensor with {numel(input)} elements cannot be converted to a Python number")
        return kind(item(input))

    return convert


tensor_attribute("__array__", _as_array, shortcuts=False)
tensor_attribute("__array_wrap__", _wrap_array)
tensor_attribute("__bool__", _as_bool, shortcuts=False)
tensor_attribute("__index__", _as_index, shortcuts=False)
tensor_attribute("__bytes__", lambda self: bytes(tolist(self)))  # or one element would be read as a count
tensor_attribute("__float__", _as_number(float), shortcuts=False)
tensor_attribute("__complex__", _as_number(complex), shortcuts=False)
tensor_attribute("__int__", _as_number(int), shortcuts=False)
