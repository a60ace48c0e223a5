"""Gradients of views and of writes through them.

A slice's gradient travels as a region and its values, and is applied in place to one buffer that the
engine owns: a full-size tensor of zeros for each slice would be quadratic. All of it is done with
ordinary ops, so under `create_graph` it is recorded like anything else.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from functools import partial
from typing import Any

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.views import window_of
from eagerflow._core.dispatch.writes import assign, call_into, copy
from eagerflow._core.tape import Node, Unsummed, ViewNode, WriteNode
from eagerflow._core.values.dtype import HALVES, complex128, float32, float64
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Spec, contiguous_spec
from eagerflow._core.values.storage import Unstrided, View
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._geometry.indexing import Indexing
from eagerflow._ops.pointwise.arithmetic import _add
from eagerflow._ops.pointwise.complex import paired, view_as_real
from eagerflow._ops.shape.along import coordinates, gather_op, scatter_into
from eagerflow._ops.shape.take import put_at, take_at, take_back

_ADD = _add.op
_MOST_HOPS = 8  # keeps a long chain of views, each of them used, linear
_MOST_ADDED_HALVES, _MOST_ADDED = 4, 256  # gradients that are added up in their own dtype
_PATIENCE = 8  # times as many where they are regions, which seldom overlap
CARRY_COUNTS = {most * factor for most in (_MOST_ADDED_HALVES, _MOST_ADDED) for factor in (1, _PATIENCE)}
_ELEMENTS_PER_CALL = 4096  # about as many as can be added in the time that a call takes


def _wider(dtype: DType) -> DType:
    return float32 if dtype in HALVES else complex128 if dtype.is_complex else float64


def _most_added(spec: Spec) -> int:
    return _MOST_ADDED_HALVES if spec.dtype in HALVES else _MOST_ADDED


class Partial:
    """A gradient that is not yet a tensor."""

    __slots__ = ()

    def whole(self) -> Any:
        raise NotImplementedError

    def shown(self) -> Any:
        """As the user gets it, which may be sparse."""
        return self.whole()

    def plus(self, other: Any) -> Partial:
        """The sum with another gradient for the same node. It may use up both."""
        raise NotImplementedError

    def takes_apart(self, other: Any) -> bool:
        """Whether `other`, which is about to be added, meets none of the terms so far."""
        return False


def travelling(gradient: Any) -> Any:
    """A gradient as nodes take it: a sparse tensor becomes a `Partial`."""
    if isinstance(gradient, Tensor) and isinstance(gradient._ef_memory, Unstrided):
        return gradient._ef_memory.answer("as_gradient", gradient)
    return gradient


class PerOutput(Partial):
    """The gradients that have reached a node with several outputs."""

    __slots__ = ("gradients",)

    def __init__(self, index: int, gradient: Tensor) -> None:
        self.gradients = {index: gradient}

    def plus(self, other: Any) -> Partial:
        for index, gradient in other.gradients.items():
            self.gradients[index] = self.gradients[index] + gradient if index in self.gradients else gradient
        return self


class Region(Partial):
    """`values` in a window of a frame, and zero elsewhere."""

    __slots__ = ("frame", "offset", "values", "window")

    def __init__(self, frame: Spec, window: Spec, offset: int, values: Tensor) -> None:
        self.frame, self.window, self.offset, self.values = frame, window, offset, values

    def whole(self) -> Tensor:
        return Buffer.holding(self, self.frame).tensor

    def plus(self, other: Any) -> Partial:
        buffer = other if type(other) is Buffer else Buffer.holding(other, self.frame)
        return buffer.plus(self)


class Scattered(Region):
    """`values`, summed at the elements of a frame that tensors of indices name."""

    __slots__ = ("indices", "rule", "start")

    def __init__(
        self, frame: Spec, values: Tensor, start: int, indices: Sequence[Tensor], rule: Indexing | None = None
    ) -> None:
        """With a `rule`, there is one index, as `scatter_into` takes it."""
        super().__init__(frame, frame, 0, values)
        self.start, self.indices, self.rule = start, indices, rule

    def add_to(self, total: Tensor) -> None:
        if self.rule is None:
            put_at(total, self.values, self.start, True, self.indices)
        else:
            scatter_into(total, self.start, self.indices[0], self.values, "sum", self.rule)


@take_at.gradient("input")
def _(grad: Tensor, input_spec: Spec, start: int, *indices: Tensor) -> Scattered | Unsummed:
    if input_spec.overlapping and input_spec.expanded_dims:
        return Unsummed(partial(_scattered_sum, grad, input_spec, start, indices))
    return Scattered(input_spec.like(), grad, start, indices)


@gather_op.gradient("input")
def _(grad: Tensor, input_spec: Spec, dim: int, index: Tensor, rule: Indexing) -> Scattered | Unsummed:
    if input_spec.overlapping and input_spec.expanded_dims:
        return Unsummed(partial(_scattered_sum, grad, input_spec, *coordinates(dim, index, rule)))
    if rule.slices and index.ndim > 1:
        return Scattered(input_spec.like(), grad, dim, [index])
    return Scattered(input_spec.like(), grad, dim, [index], rule.again)


def _scattered_sum(
    values: Tensor, frame: Spec, start: int, indices: Sequence[Tensor], dims: Sequence[int]
) -> Tensor:
    end = start + len(indices)
    others = [dim if dim < start else dim - frame.ndim for dim in dims if not start <= dim < end]
    summed = frame.like([1 if dim in dims else size for dim, size in enumerate(frame.shape)])
    if others:  # two sums, which round once
        values = widened(values).sum(others, keepdim=True)
    indices = [each * 0 if dim in dims else each for dim, each in enumerate(indices, start)]
    return Scattered(summed.like(dtype=values.dtype), values, start, indices).whole().to(frame.dtype)


class Buffer(Partial):
    """A whole gradient, with a frame's strides, that only the engine can see."""

    __slots__ = ("reach", "tensor")

    def __init__(self, frame: Spec, values: Any) -> None:
        self.reach = math.inf, -math.inf  # of the regions that `takes_apart` has seen
        if frame.dense:
            self.tensor = copy(values, frame)
        else:
            gapped = View(copy(0, frame.like((frame.span,)))._ef_memory.storage, frame, 0)
            self.tensor = assign(on_memory(gapped), values)

    @staticmethod
    def holding(gradient: Any, frame: Spec) -> Buffer:
        if type(gradient) is Carried:
            gradient = gradient.whole()
        elif isinstance(gradient, Region):
            if gradient.window.overlapping or isinstance(gradient, Scattered):
                gradient = Buffer(gradient.frame, 0).plus(gradient)
            else:
                region, gradient = gradient, Buffer(gradient.frame, 0)
                assign(window_of(gradient.tensor, region.window, region.offset), region.values)
        if type(gradient) is not Buffer:
            return Buffer(frame, gradient)
        spec = gradient.tensor._ef_memory.spec
        return gradient if spec is frame or spec.laid_out_as(frame) else Buffer(frame, gradient.tensor)

    def whole(self) -> Tensor:
        return self.tensor

    def takes_apart(self, other: Any) -> bool:
        if type(other) is not Region:
            return False
        (low, high), start, end = self.reach, other.offset, other.offset + other.window.span
        self.reach = min(low, start), max(high, end)
        return end <= low or high <= start

    def plus(self, other: Any) -> Buffer:
        if isinstance(other, Scattered):
            other.add_to(self.tensor)
            return self
        if type(other) is not Region:
            call_into(_ADD, self.tensor, [self.tensor, other.tensor if type(other) is Buffer else other])
            return self
        buffer = self if self.tensor._ef_memory.spec is other.frame else Buffer.holding(self, other.frame)
        if other.window.overlapping:
            buffer._add_colliding(other)
        else:
            piece = window_of(buffer.tensor, other.window, other.offset)
            call_into(_ADD, piece, [piece, other.values])
        return buffer

    def _add_colliding(self, region: Region) -> None:
        """Add a window whose elements may share addresses, a piece of one dimension at a time."""
        window = region.window
        wider, (count, dim, length) = _wider(window.dtype), _fewest_pieces(window)
        if wider is not window.dtype and (
            window.dtype in HALVES
            or (count > _MOST_ADDED if length > 1 else window.numel > _MOST_ADDED * max(window.shape))
        ):
            stretch, wide = window.like((window.span,)), window.like((window.span,), wider)
            sums = Region(wide, wide.window(window.shape, window.strides), 0, region.values.to(wider))
            self.plus(Region(region.frame, stretch, region.offset, sums.whole().to(window.dtype)))
            return
        for index, values in enumerate(region.values.split(length, dim)):
            offset = region.offset + index * length * window.strides[dim]
            piece = window.window(values._ef_memory.spec.shape, window.strides)
            self.plus(Region(region.frame, piece, offset, values))


def _fewest_pieces(window: Spec) -> tuple[int, int, int]:
    """Their number, dimension and length. One is longer than 1 only if its own elements do not collide."""
    steps = [stride for size, stride in zip(window.shape, window.strides) if size > 1]
    options = []
    for dim, (size, stride) in enumerate(zip(window.shape, window.strides)):
        if size > 1:
            options.append((size, dim, 1))
            length = min([each // stride for each in steps if each > stride > 0], default=1)
            shape = (*window.shape[:dim], length, *window.shape[dim + 1 :])
            if 1 < length < size and not window.window(shape, window.strides).overlapping:
                options.append((-(-size // length), dim, length))
    return min(options)


class Carried(Partial):
    """The sum of very many gradients: the recent ones as usual, and the others in a wider dtype."""

    __slots__ = ("left", "recent", "spec", "total")

    def __init__(self, spec: Spec, gradient: Any) -> None:
        self.spec, self.total, self.recent, self.left = spec, None, gradient, 0

    def _hand_over(self) -> Any:
        recent, self.recent = self.recent, None
        return recent

    def _carry(self) -> Any:
        recent = self._hand_over()
        wide = (recent.whole() if isinstance(recent, Partial) else recent).to(_wider(self.spec.dtype))
        self.total = wide if self.total is None else self.total + wide
        return self.total

    def whole(self) -> Tensor:
        total: Tensor = self._carry()
        return total.to(self.spec.dtype)

    def plus(self, other: Any) -> Partial:
        if not self.left:
            self._carry()
            self.recent = other
            # A carry costs a pass over the whole, so the regions of a large one are carried less often.
            sparse = self.spec.numel // _ELEMENTS_PER_CALL if isinstance(other, Region) else 0
            self.left = max(_most_added(self.spec), sparse)
        elif isinstance(self.recent, Partial):
            self.recent = self.recent.plus(other)
        else:
            self.recent = (
                other.plus(self.recent) if isinstance(other, Partial) else _add(self._hand_over(), other)
            )
        self.left -= 1
        return self


def carried_if_due(spec: Spec, total: Any, count: int) -> Any:
    """The sum of `count` gradients, which is one of `CARRY_COUNTS`, in the form in which it should go on."""
    if not isinstance(total, (Tensor, Region, Buffer)) or _wider(spec.dtype) is spec.dtype:
        return total
    due = _most_added(spec) * (1 if isinstance(total, Tensor) else _PATIENCE)
    return Carried(spec, total) if count >= due else total


def view_gradient(view: ViewNode, grad: Any, observed: Container[Node]) -> tuple[Any, Any]:
    """The node that a view's gradient should go to, and the gradient in that node's terms.

    It skips views of views that nobody watches, so `buffer.T[i]` costs one row and not the whole.
    """
    if view._spec.dtype is not view._frame.dtype:
        grad = grad.over(()) if type(grad) is Unsummed else grad
        return view._edges[0], _between_real_and_complex(view, grad)
    top: ViewNode | None = None
    step: Any = view
    for _ in range(_MOST_HOPS):
        if step._locate is None:
            top = step
        parent = step._edges[0]
        if type(parent) is not ViewNode or parent._hooks is not None or parent in observed:
            break
        if parent._spec.dtype is not parent._frame.dtype:
            break
        if parent._start != step._frame_start or not parent._spec.laid_out_as(step._frame):
            break
        step = parent
    if top is not None:
        edge, frame, window, offset = top._edges[0], top._frame, view._spec, view._start - top._frame_start
    else:
        assert view._locate is not None
        edge, frame = (
            view._edges[0],
            contiguous_spec(view._frame.shape, view._frame.dtype, view._frame.device),
        )
        window, offset = view._locate(frame)
    repeated = window.expanded_dims if window.overlapping else ()
    if type(grad) is Unsummed:
        grad = grad.over(repeated)
    elif repeated:
        grad = grad.sum(repeated, keepdim=True)
    if repeated:
        window = window.window(grad._ef_memory.spec.shape, window.strides)
    if window.dense and frame.dense and window.numel == frame.numel:
        return edge, _as_frame(grad, window, frame)
    return edge, Region(frame, window, offset, grad)


def _between_real_and_complex(view: ViewNode, grad: Tensor) -> Tensor:
    """The gradient of the same view with both sides read as real numbers, in the frame's dtype."""
    frame, window, starts = view._frame, view._spec, (view._frame_start, view._start)
    if view._locate is not None:
        frame, window, starts = frame.like(), view._locate(frame.like())[0], (0, 0)
    real_frame, real_window = (
        View(None, spec.as_real(), start * (1 + spec.dtype.is_complex))  # type: ignore[arg-type]
        for spec, start in zip((frame, window), starts)
    )
    real_view = ViewNode(view._label, Node(real_frame.spec, ()), real_frame, real_window, None)
    result = view_gradient(real_view, view_as_real(grad) if window.dtype.is_complex else grad, ())[1]
    result = result.whole() if isinstance(result, Partial) else result
    return paired(result) if frame.dtype.is_complex else result


def _as_frame(grad: Tensor, window: Spec, frame: Spec) -> Tensor:
    """The gradient of a view of every element, with no copy where strides allow."""
    if not window.contiguous:
        grad = grad.permute(window.order)
    if frame.contiguous:
        return grad if grad._ef_memory.spec.shape == frame.shape else grad.reshape(frame.shape)
    order = frame.order
    return grad.reshape([frame.shape[dim] for dim in order]).permute(
        [order.index(dim) for dim in range(frame.ndim)]
    )


def write_gradients(node: WriteNode, gradient: Any) -> list[Any]:
    """Take the written window out for the value, and hand the rest, zeroed there, to what came before."""
    buffer = Buffer.holding(gradient, node._spec)
    before, value = node._edges
    window = node._window
    if node._picked is not None:
        start, accumulate, indices = node._picked
        piece = window_of(buffer.tensor, window, node._offset)
        if value is not None and not accumulate:
            return [buffer, take_back(piece, start, indices)]
        taken = value and take_at(piece, start, *indices)
        if before is not None and not accumulate:
            put_at(piece, 0, start, False, indices)
        return [buffer, taken]
    piece = window_of(buffer.tensor, window, node._offset)
    taken = value and copy(piece, window if window.dense else window.compact())
    if before is not None:
        assign(piece, 0)
    return [buffer, taken]
