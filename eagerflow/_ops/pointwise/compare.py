"""Comparisons, logic and selection."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.declaration import elementwise, op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.memory.exchange import item
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Operand, Spec, broadcast_spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor

tensor_attribute("__hash__", object.__hash__, seen=False)


@public(inplace=True, operator="eq")
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def eq(input: Operand, other: Operand) -> Tensor:
    """Whether each pair of elements is equal."""


@public("not_equal", inplace=True, operator="ne")
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def ne(input: Operand, other: Operand) -> Tensor:
    """Whether each pair of elements differs."""


@public("less", inplace=True, operator="lt")
@elementwise(Types.TO_BOOL)
def lt(input: Operand, other: Operand) -> Tensor:
    """`input < other` for each element."""


@public("less_equal", inplace=True, operator="le")
@elementwise(Types.TO_BOOL)
def le(input: Operand, other: Operand) -> Tensor:
    """`input <= other` for each element."""


@public("greater", inplace=True, operator="gt")
@elementwise(Types.TO_BOOL)
def gt(input: Operand, other: Operand) -> Tensor:
    """`input > other` for each element."""


@public("greater_equal", inplace=True, operator="ge")
@elementwise(Types.TO_BOOL)
def ge(input: Operand, other: Operand) -> Tensor:
    """`input >= other` for each element."""


@public()
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""


@public()
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""


@public()
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither NaN nor infinite."""


@public(inplace=True)
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""


@public(inplace=True)
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def logical_and(input: Operand, other: Operand) -> Tensor:
    """Whether both elements are nonzero."""


@public(inplace=True)
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def logical_or(input: Operand, other: Operand) -> Tensor:
    """Whether either element is nonzero."""


@public(inplace=True)
@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN)
def logical_xor(input: Operand, other: Operand) -> Tensor:
    """Whether exactly one of the elements is nonzero."""


@public(inplace=True, operator="invert")
@elementwise(Types.INTEGRAL)
def bitwise_not(input: Tensor) -> Tensor:
    """Each element with its bits flipped."""


@public(inplace=True, operator="and")
@elementwise(Types.INTEGRAL)
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """The bits that both elements have."""


@public(inplace=True, operator="or")
@elementwise(Types.INTEGRAL)
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """The bits that either element has."""


@public(inplace=True, operator="xor")
@elementwise(Types.INTEGRAL)
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """The bits that exactly one of the elements has."""


@public(inplace=True, operator="lshift")
@elementwise(Types.INTEGRAL)
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """Each element shifted left by `other` bits."""


@public(inplace=True, operator="rshift")
@elementwise(Types.INTEGRAL)
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """Each element shifted right by `other` bits, keeping its sign."""


@elementwise(Types.ANY, masks=("condition",), picks=True, on_complex=OnComplex.AS_WRITTEN)
def select_where(condition: Operand, input: Operand, other: Operand) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""


select_where.gradients(
    input=lambda grad, condition: select_where(condition, grad, 0.0),
    other=lambda grad, condition: select_where(condition, 0.0, grad),
)


@public(method=False)
def where(condition: Tensor, input: Any = None, other: Any = None, *, out: Tensor | None = None) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. With neither, the indices where it holds.

    `condition` is a bool tensor, and the other two are tensors or numbers. All three broadcast to one shape.

    >>> x = torch.tensor([-1.0, 2.0, 3.0])
    >>> torch.where(x > 0, x, 0.0)
    tensor([0., 2., 3.])
    >>> torch.where(x > 0)
    (tensor([1, 2]),)
    """
    if input is None and other is None and out is None:
        return condition.nonzero(as_tuple=True)
    if isinstance(condition, Tensor) and condition.dtype is dtypes.uint8:  # as older programs' masks are
        condition = condition.bool()
    return select_where(condition, input, other, out=out)


@public(function=False)
def _where(input: Tensor, condition: Tensor, other: Any) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return select_where(condition, input, other)


@public(inplace=True)
def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    """`input` with `value`, a number or a 0-d tensor, where `mask` holds.

    `mask` is a bool tensor that broadcasts with the input. `masked_fill_` writes in place.

    >>> future = torch.tensor([[False, True], [False, False]])
    >>> torch.zeros(2, 2).masked_fill(future, float("-inf"))
    tensor([[0., -inf],
            [0., 0.]])
    """
    is_complex = value.dtype.is_complex if isinstance(value, Tensor) else isinstance(value, complex)
    if is_complex and not input.dtype.is_complex:
        raise RuntimeError(f"masked_fill: a complex value cannot be converted to {input.dtype}")
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"masked_fill: value must be a number or 0-d, got shape {tuple(value.shape)}")
        value = value.to(input.dtype)
    elif not input.dtype._inexact:
        value = input.new_full((), value)
    return select_where(mask, value, input)


@elementwise(Types.TO_BOOL, on_complex=OnComplex.AS_WRITTEN, compares=False)
def _isclose(input: Tensor, other: Tensor, rtol: Operand, atol: Operand) -> Tensor:
    """Of inexact numbers; NaN is close to nothing."""


def _verdict(name: str, *operands: Spec) -> Spec:
    return broadcast_spec(name, operands, dtypes.bool_).like(())


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False, on_complex=OnComplex.AS_WRITTEN)
def _all_equal(input: Operand, other: Operand) -> Spec:
    """A kernel may stop at the first difference."""
    return _verdict("equal", input, other)


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False, on_complex=OnComplex.AS_WRITTEN)
def _all_close(input: Operand, other: Operand, rtol: Operand, atol: Operand) -> Spec:
    return _verdict("allclose", input, other)


_ALL_EQUAL = _all_equal.op
_all_equal.composition(lambda *operands: eq(*operands).all())
_all_close.composition(lambda *operands: _isclose(*operands).all())


@autocasting()
def _to_compare(input: Tensor, other: Tensor, rtol: float, atol: float) -> tuple[Any, ...]:
    require_tensor("isclose", input)
    require_tensor("isclose", other, "other")
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: expected one dtype, got {input.dtype} and {other.dtype}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: rtol and atol must not be negative, got {rtol} and {atol}")
    if input.dtype._inexact and input.dtype not in dtypes.FLOAT8:
        return input, other, rtol, atol
    return input.detach().double(), other.detach().double(), rtol, atol


@public()
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|` for each element."""
    close = _isclose(*_to_compare(input, other, rtol, atol))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


@public(shortcuts=False)
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether all elements are close, in the sense of `isclose`.

    That is, `abs(input - other) <= atol + rtol * abs(other)` after broadcasting. NaN is close to NaN only
    with `equal_nan`. Near zero, float32 results need a larger `atol` than the default.

    >>> torch.allclose(torch.tensor([1.0, 0.0]), torch.tensor([1.0, 1e-7]), atol=1e-6)
    True
    """
    if equal_nan:
        return bool(isclose(input, other, rtol, atol, True).all())
    return bool(item(_all_close(*_to_compare(input, other, rtol, atol))))


@public(shortcuts=False)
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    return input.shape == other.shape and bool(item(bind(_ALL_EQUAL, [input, other])))
