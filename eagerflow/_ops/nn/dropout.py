"""Dropout. Its mask is one bit an element, in the row-major order of the shape whatever the layout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eagerflow._core.dispatch.declaration import elementwise, op
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.spec import Layout, Operand, Spec, contiguous_spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor
from eagerflow._ops.create.generator import reserve
from eagerflow._ops.nn.activation_composed import SELU_ALPHA, SELU_SCALE
from eagerflow._ops.pointwise.arithmetic import scaled_product


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def dropout_mask(seed: Operand, offset: Operand, threshold: Operand, layout: Layout) -> Spec:
    """Bit `i % 8` of byte `i // 8` is set where word `i`, extended to 64 bits, is at least `threshold`."""
    return layout


def _masked(input: Spec, mask: Spec, scale: Operand) -> Spec:
    """`input * scale` where the mask's bit is set, and `input * 0` elsewhere."""
    output = input.compact()
    return output if input.ndim > 2 and output.laid_out_as(output.channels_last()) else output.row_major()


def _as_given(operands: Sequence[Spec], output: Spec) -> list[Spec]:
    return list(operands)


_dropout = op(InPlace.NON_RESTRICTING, Kind.LINEAR, name="dropout", prepare=_as_given)(_masked)
dropout_backward = op(InPlace.NON_RESTRICTING, Kind.LINEAR, name="dropout_backward")(_masked)
for _each in (_dropout, dropout_backward):
    _each.gradients(input=(dropout_backward, "mask", "scale"))


def check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: dropout probability has to be between 0 and 1, got {p}")


def draw_mask(count: int, p: float, device: Device) -> tuple[Tensor, float]:
    """A mask that drops each of `count` elements with probability `p`, and the scale of the others."""
    p = float(p)
    # Whole blocks of the stream, and one to spare so that a kernel may read 64 bits from any byte.
    layout = contiguous_spec((8 * (math.ceil(count / 64) + 1),), dtypes.uint8, device)
    mask = dropout_mask(*reserve(None, 8 * layout.numel, device), min(int(p * 2**64), 2**64 - 1), layout)
    return mask, 1 / (1 - p) if p < 1 else 0.0


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the others by `1 / (1 - p)`.

    It knows nothing of a module's mode, so pass `training=self.training`. It takes any shape, and with
    `inplace` overwrites the input.

    >>> F.dropout(torch.ones(3), p=0.5, training=False)
    tensor([1., 1., 1.])
    """
    require_tensor("dropout", input)
    check_probability("dropout", p)
    if not training or p == 0:
        return input
    spec = input._ef_memory.spec
    require_floating("dropout", spec.dtype)
    mask, scale = draw_mask(spec.numel, p, spec.device)
    if inplace:
        return _dropout(input, mask, scale, out=input)
    return _dropout(move(input, input := GONE), mask, scale)


def _kept(input: Tensor, shape: Sequence[int], p: float) -> tuple[Tensor, float]:
    """Ones and zeros of the input's dtype, and apart from them the scale, whose rounding would be a bias."""
    require_floating("dropout", input.dtype)
    mask, scale = draw_mask(math.prod(shape), p, input.device)
    return _dropout(input.new_ones(shape), mask, 1.0), scale


def _drop_channels(spatial: int, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    check_probability("dropout", p)
    if not training or p == 0:
        return input
    shape = (*input.shape[: input.ndim - spatial], *[1] * spatial)
    (kept, scale), out = _kept(input, shape, p), input if inplace else None
    return scaled_product(move(input, input := GONE), kept, scale, out=out)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    require_tensor("dropout1d", input)
    if input.ndim not in (2, 3):
        raise RuntimeError(
            f"dropout1d: expected input of shape (N, C, L) or (C, L), got {tuple(input.shape)}"
        )
    return _drop_channels(1, move(input, input := GONE), p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, any other input is (N, C, ...) too."""
    require_tensor("dropout2d", input)
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: expected input of shape (N, C, H, W), got {tuple(input.shape)}")
    return _drop_channels(input.ndim - 2, move(input, input := GONE), p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    require_tensor("dropout3d", input)
    if input.ndim not in (4, 5):
        raise RuntimeError(
            f"dropout3d: expected input of shape (N, C, D, H, W) or (C, D, H, W), got {tuple(input.shape)}"
        )
    return _drop_channels(3, move(input, input := GONE), p, training, inplace)


@elementwise(Types.FLOATING)
def _alpha_dropped(input: Tensor, kept: Tensor, scale: Operand, p: Operand) -> Tensor:
    """`scale * (input * kept + (kept + p - 1) * floor)`, where `-floor` is the least value of `selu`."""


_alpha_dropped.gradients(input=(scaled_product, "kept", "scale"))


def _alpha_dropout(input: Tensor, p: float, training: bool, inplace: bool, varying: int | None) -> Tensor:
    """The mask varies along the first `varying` dimensions."""
    require_tensor("alpha_dropout", input)
    check_probability("alpha_dropout", p)
    if not training or p == 0:
        return input
    shape = input.shape[:varying]
    kept, _ = _kept(input, (*shape, *[1] * (input.ndim - len(shape))), p)
    floor = SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0.0
    return _alpha_dropped(input, kept, scale, p, out=input if inplace else None)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu`: it drops to that function's floor, and keeps a mean of 0 and a variance of 1."""
    return _alpha_dropout(input, p, training, inplace, None)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    return _alpha_dropout(input, p, training, inplace, 2)
