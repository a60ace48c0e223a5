"""Making tensors from a shape and a rule."""

from __future__ import annotations

import math
import operator
from typing import Any

from eagerflow._core.dispatch import writes
from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.op import KernelOp, as_operand
from eagerflow._core.dispatch.plan import unchanged
from eagerflow._core.dispatch.registry import FunctionOp, Kind
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, META, as_device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Layout, Operand, Spec, contiguous_spec
from eagerflow._core.values.storage import View, layout_of
from eagerflow._core.values.tensor import Tensor, on_memory, uninitialised
from eagerflow._ops.arguments import as_ints, require_tensor
from eagerflow._ops.create.from_data import as_tensor, number_dtype, placed
from eagerflow._ops.create.help import like_help, sized_help
from eagerflow._ops.pointwise.casts import formatted, memory_format

_PRESERVE = memory_format.preserve_format

EMPTY = FunctionOp(uninitialised, "empty", Kind.CREATION, repeats=True)
FILL = KernelOp(writes.COPY.declaration, "fill", Kind.CREATION, InPlace.NONE, moves=True, kernel="copy")
FILL.gradients(input=unchanged)


def as_number(name: str, parameter: str, value: Any) -> Any:
    """A Python number, from one, a NumPy scalar or a 0-d tensor."""
    value = as_operand(name, parameter, value)
    if not isinstance(value, Tensor):
        return value
    if value.ndim:
        raise TypeError(f"{name}: argument '{parameter}' must be a number, not of shape {tuple(value.shape)}")
    return value.item()


def _chosen_dtype(dtype: DType | None, out: Tensor | None, default: DType | None = None) -> DType:
    if isinstance(out, Tensor):
        if dtype is not None and dtypes.as_dtype(dtype) is not out.dtype:
            raise RuntimeError(f"dtype {dtype} does not match the dtype of out, {out.dtype}; leave dtype out")
        return out.dtype
    return (default or dtypes.get_default_dtype()) if dtype is None else dtypes.as_dtype(dtype)


def _new_spec(name: str, sizes: tuple[Any, ...], size: Any, dtype: DType, device: Any) -> Spec:
    if (size is None) != bool(sizes):
        raise TypeError(f"{name}: expected one shape, as in {name}(2, 3), {name}(()) or {name}(size=(2, 3))")
    return contiguous_spec(as_ints(name, sizes or size), dtype, CPU if device is None else as_device(device))


def _filled(spec: Spec, value: Any) -> Tensor:
    """A tensor of `value`; None leaves it uninitialised."""
    return bind(EMPTY, [spec]) if value is None else bind(FILL, [value, spec])


def _handed_over(name: str, result: Tensor, requires_grad: bool, out: Tensor | None = None) -> Tensor:
    if out is not None:
        result = writes.deliver(name, out, result, ())
    return result if requires_grad is False else result.requires_grad_(requires_grad)


def _like(name: str, input: Tensor, dtype: DType | None, device: Any, wanted: memory_format) -> Spec:
    require_tensor(name, input)
    spec = formatted(layout_of(input._ef_memory), wanted, _chosen_dtype(dtype, None, input.dtype))
    return spec if device is None else spec.on(as_device(device))


def _family(name: str, value: int | None, contents: str) -> tuple[Any, ...]:
    """`name`, `name_like` and `Tensor.new_name`."""

    def make(
        *sizes: Any,
        size: Any = None,
        out: Tensor | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: memory_format | None = None,
    ) -> Tensor:
        spec = _new_spec(name, sizes, size, _chosen_dtype(dtype, out), device)
        if memory_format is not None:
            spec = formatted(spec, memory_format)
        return _handed_over(name, _filled(spec, value), requires_grad, out)

    def like(
        input: Tensor,
        *,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: memory_format = _PRESERVE,
    ) -> Tensor:
        spec = _like(like.__name__, input, dtype, device, memory_format)
        return _handed_over(name, _filled(spec, value), requires_grad)

    def new(
        input: Tensor,
        *sizes: Any,
        size: Any = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        spec = _new_spec(
            new.__name__, sizes, size, _chosen_dtype(dtype, None, input.dtype), placed(input, device)
        )
        return _handed_over(name, _filled(spec, value), requires_grad)

    def named(function: Any, own_name: str, doc: str) -> Any:
        function.__name__ = function.__qualname__ = own_name
        function.__doc__ = doc
        return function

    public(function=False)(
        named(new, f"new_{name}", f"A tensor of {contents}, by default in this tensor's dtype.")
    )
    public(method=False)(named(like, f"{name}_like", like_help(f"{name}_like", contents)))
    return public(method=False, factory=True)(named(make, name, sized_help(name, contents))), like


empty, empty_like = _family("empty", None, "uninitialised values")
zeros, zeros_like = _family("zeros", 0, "zeros")
ones, ones_like = _family("ones", 1, "ones")


@public(method=False, factory=True)
def full(
    size: Any,
    fill_value: Any,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value, whose type gives the default dtype.

    Args:
        size: The shape, as a tuple.
        fill_value: A bool, an int, which gives int64, or a float, which gives float32.

    >>> torch.full((2, 3), 7)
    tensor([[7, 7, 7],
            [7, 7, 7]])
    """
    value = as_number("full", "fill_value", fill_value)
    spec = _new_spec("full", (size,), None, _chosen_dtype(dtype, out, number_dtype(type(value))), device)
    return _handed_over("full", _filled(spec, value), requires_grad, out)


@public(method=False)
def full_like(
    input: Tensor,
    fill_value: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: memory_format = _PRESERVE,
) -> Tensor:
    """A tensor of one value with the shape, dtype and layout of `input`."""
    spec = _like("full_like", input, dtype, device, memory_format)
    value = as_number("full_like", "fill_value", fill_value)
    return _handed_over("full_like", _filled(spec, value), requires_grad)


@public(function=False)
def new_full(
    input: Tensor,
    size: Any,
    fill_value: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value, by default in this tensor's dtype."""
    return full(
        size,
        fill_value,
        dtype=dtype or input.dtype,
        device=placed(input, device),
        requires_grad=requires_grad,
    )


@public(method=False, factory=True)
def empty_strided(
    size: Any, stride: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """An uninitialised tensor with these strides."""
    spec = _new_spec("empty_strided", (size,), None, _chosen_dtype(dtype, None), device)
    strides = as_ints("empty_strided", stride)
    if len(strides) != spec.ndim or min(strides, default=0) < 0:
        raise RuntimeError(f"empty_strided: expected {spec.ndim} strides, none negative, got {strides}")
    spec = spec.window(spec.shape, strides)
    if spec.numel and spec.dense:
        return _handed_over("empty_strided", _filled(spec, None), requires_grad)
    storage = uninitialised(spec.like((spec.span,)))._ef_memory.storage
    return _handed_over("empty_strided", on_memory(View(storage, spec, 0)), requires_grad)


@op(InPlace.NONE, Kind.CREATION, differentiable=False, moves=True)
def _progression(start: Operand, step: Operand, end: Operand, rising: int, layout: Layout) -> Spec:
    """In row-major order: `rising` values `step` apart from `start`, and then the rest, which stop at `end`.

    The numbers are of one type. Each value is worked out in 64 bits, and then cast.
    """
    return layout


def progression(start: Any, step: Any, spec: Spec, end: Any = None, rising: int | None = None) -> Tensor:
    """With an `end`, all but `rising` values (by default half) count from it, so both ends are exact."""
    if spec.dtype in dtypes.FLOAT8:
        return progression(start, step, spec.like(dtype=dtypes.float32), end, rising).to(spec.dtype)
    kinds = type(start), type(step), type(end)
    kind: type = complex if complex in kinds else float if float in kinds else int
    if rising is None:
        rising = spec.numel if end is None else max(spec.numel // 2, 1)
    return _progression(kind(start), kind(step), kind(end or 0), rising, spec)


@public(method=False, factory=True)
def arange(
    start: Any = None,
    end: Any = None,
    step: Any = 1,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`start`, `start + step`, ... up to but without `end`. One argument alone is `end`.

    The result has `ceil((end - start) / step)` elements: int64 if all three are ints, or else float32.
    With a fractional `step`, rounding can change that count, so prefer `linspace`.

    >>> torch.arange(4)
    tensor([0, 1, 2, 3])
    >>> torch.arange(5, 0, -2)
    tensor([5, 3, 1])
    """
    bounds = (0, start, step) if end is None else (0 if start is None else start, end, step)
    start, end, step = bounds = tuple([as_number("arange", "start, end or step", each) for each in bounds])
    if not all(map(math.isfinite, bounds)) or step == 0 or (end - start) * step < 0:
        raise RuntimeError(
            f"arange: expected finite bounds and a nonzero step from start towards end, got {bounds}"
        )
    integral = float not in map(type, bounds)
    if integral and max(map(abs, bounds)) >= 2**63:
        raise RuntimeError(f"arange: start, end and step must fit in int64, got {bounds}")
    dtype = _chosen_dtype(dtype, out, dtypes.int64 if integral else None)
    count = -((start - end) // step) if integral else math.ceil((end - start) / step)
    if dtype._category == dtypes.INTEGER and not integral:  # PyTorch then counts in whole numbers
        start, end, step = map(int, bounds)
        if step == 0:
            raise ValueError(f"arange: a step of {bounds[2]} is zero in {dtype}; use a float dtype")
        count = -((start - end) // step) if dtype is dtypes.int64 else count
    spec = contiguous_spec((count,), dtype, CPU if device is None else as_device(device))
    return _handed_over("arange", progression(start, step, spec), requires_grad, out)


@public(method=False, factory=True)
def linspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included.

    The result has the shape (steps,), and is float32 by default.

    >>> torch.linspace(0, 10, steps=3)
    tensor([ 0.,  5., 10.])
    """
    spec = contiguous_spec((operator.index(steps),), _chosen_dtype(dtype, out), as_device(device))
    return _handed_over("linspace", _evenly_spaced("linspace", start, end, spec), requires_grad, out)


def _evenly_spaced(name: str, start: Any, end: Any, spec: Spec, base: float | None = None) -> Tensor:
    """An integer dtype truncates the ends first."""
    if spec.device is META:
        return uninitialised(spec)
    ends = as_number(name, "start", start), as_number(name, "end", end)
    if complex in map(type, ends) and not spec.dtype.is_complex:
        raise RuntimeError(f"{name}: complex ends need a complex dtype, got {spec.dtype}")
    start, end = ends if spec.dtype._inexact else map(int, ends)
    step = (end - start) / max(spec.numel - 1, 1)
    if base is None:
        return progression(start, step, spec, end)
    wide = dtypes.complex128 if type(step) is complex else dtypes.float64
    return (base ** progression(start, step, spec.like(dtype=wide), end)).to(spec.dtype)


@public(method=False, factory=True)
def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, end, steps)`."""
    spec = contiguous_spec((operator.index(steps),), _chosen_dtype(dtype, out), as_device(device))
    return _handed_over(
        "logspace", _evenly_spaced("logspace", start, end, spec, float(base)), requires_grad, out
    )


@public(method=False, factory=True)
def scalar_tensor(
    s: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A 0-d tensor, of the default float dtype whatever the number's type."""
    return full((), s, dtype=_chosen_dtype(dtype, None), device=device, requires_grad=requires_grad)


def _count_below(rows: int, columns: int, offset: int) -> int:
    """The elements on and below a diagonal: a triangle, less its parts beyond the matrix."""
    sides = (rows + offset, offset, rows + offset - columns, offset - columns)
    whole, above, beside, both = (max(side, 0) * (side + 1) // 2 for side in sides)
    return whole - above - beside + both


@op(InPlace.NONE, Kind.CREATION, differentiable=False)
def _triangle_indices(rows: int, columns: int, offset: int, lower: bool, layout: Layout) -> Spec:
    """In int64, for an `offset` from `-rows` to `columns`."""
    return layout


def _triangle(name: str, rows: int, columns: int, offset: int, dtype: DType, device: Any) -> Tensor:
    rows, columns, offset = map(operator.index, (rows, columns, offset))
    if min(rows, columns) < 0:
        raise RuntimeError(f"{name}: sizes must not be negative, got {rows} rows and {columns} columns")
    offset, lower = max(-rows, min(offset, columns)), name == "tril_indices"
    if max(rows, columns) >= 2**62:
        raise RuntimeError(f"{name}: sizes must be below 2**62, got {rows} rows and {columns} columns")
    count = _count_below(rows, columns, offset) if lower else _count_below(columns, rows, -offset)
    layout = contiguous_spec((2, count), dtypes.int64, as_device(device))
    places: Tensor = _triangle_indices(rows, columns, offset, lower, layout)
    return places.to(dtypes.as_dtype(dtype))


@public(method=False, factory=True)
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = dtypes.int64, device: Any = None
) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps, as a matrix of two rows."""
    return _triangle("tril_indices", row, col, offset, dtype, device)


@public(method=False, factory=True)
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = dtypes.int64, device: Any = None
) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps, as a matrix of two rows."""
    return _triangle("triu_indices", row, col, offset, dtype, device)


@public(method=False, factory=True)
def empty_permuted(
    size: Any,
    physical_layout: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """An uninitialised tensor whose dimensions lie in memory in the given order, outermost first."""
    sizes, order = as_ints("empty_permuted", size), as_ints("empty_permuted", physical_layout)
    if sorted(order) != list(range(len(sizes))):
        raise RuntimeError(f"empty_permuted: expected an order of {len(sizes)} dimensions, got {order}")
    dense = contiguous_spec(tuple(sizes[dim] for dim in order), dtypes.uint8).strides
    strides = [dense[order.index(dim)] for dim in range(len(sizes))]
    return empty_strided(sizes, strides, dtype=dtype, device=device, requires_grad=requires_grad)


@public(function=False)
def new_empty_strided(
    input: Tensor,
    size: Any,
    stride: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """An uninitialised tensor with these strides, by default in this tensor's dtype."""
    return empty_strided(
        size, stride, dtype=dtype or input.dtype, device=placed(input, device), requires_grad=requires_grad
    )


@public(method=False, factory=True)
def eye(
    n: int,
    m: int | None = None,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    result = zeros(n, n if m is None else m, dtype=_chosen_dtype(dtype, out), device=device)
    result.diagonal().fill_(1)
    return _handed_over("eye", result, requires_grad, out)


@public()
def fill_(input: Tensor, value: Any) -> Tensor:
    """Write a number or a 0-d tensor into every element."""
    require_tensor("fill_", input)
    if getattr(value, "ndim", 0):
        raise RuntimeError(
            f"fill_: value must be a number or 0-d, got shape {tuple(value.shape)}; use copy_()"
        )
    return writes.assign(input, value, "fill_")


@public(method=False)
def fill(
    shape: Any,
    data: Any = None,
    *,
    value: Any = None,
    dtype: DType | None = None,
    device: Any = None,
    out: Tensor | None = None,
) -> Tensor:
    """A tensor of `shape`, from one scalar or from as many values as it has elements, in row-major order.

    With a tensor first, `fill(input, value)` is a tensor like `input` that holds `value` everywhere.
    """
    if (data is None) == (value is None):
        raise TypeError("fill: expected the data, or value= for a scalar")
    data = value if data is None else data
    if isinstance(shape, Tensor):
        # Only an input with a history is copied, for the gradient of zeros that it gets.
        like = shape.to(device, dtype, copy=True) if shape.requires_grad else None
        like = empty_like(shape, dtype=dtype, device=device) if like is None else like
        return _handed_over("fill", fill_(like, data), False, out)
    if device is None and not isinstance(data, Tensor):
        device = local.mode.default_device if out is None else None
    dtype = None if dtype is None and out is None else _chosen_dtype(dtype, out)
    if type(data) in (bool, int, float, complex):
        return full(shape, data, dtype=dtype, device=device, out=out)
    data = as_tensor(data, dtype)
    spec = _new_spec("fill", (shape,), None, data.dtype, placed(data, device))
    if data.ndim and data.numel() != spec.numel:
        raise ValueError(
            f"fill: shape {spec.shape} takes {spec.numel} values or a scalar, got {data.numel()}"
        )
    return _handed_over("fill", _filled(spec, data.reshape(spec.shape) if data.ndim else data), False, out)
