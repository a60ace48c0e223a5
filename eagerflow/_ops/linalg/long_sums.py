"""How long matrix products and convolutions are cut into the pieces of `_core/dispatch/pieces.py`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eagerflow._core.dispatch.pieces import Box, LongSum, Piece
from eagerflow._core.values.dtype import HALVES, float32
from eagerflow._core.values.spec import Ints, Spec

_ALL = slice(None)
# Libraries add up wide matrices a block at a time. For a thin one, or a convolution, they may add one term
# after another.
_LONGEST, _LONGEST_THIN, _THIN_PIECE = 1 << 17, 1 << 15, 1 << 13
_THINNEST_WIDE = 16
_DEEPEST = 1 << 15  # the most that the native product packs


def _boxes(shape: Sequence[int], most: int) -> Iterator[Box]:
    """Tiles of at most `most` elements, which are whole in as many of the last dimensions as can be."""
    steps = [max(most // math.prod(shape[dim + 1 :]), 1) for dim in range(len(shape))]
    cuts = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps)
    )
    return itertools.product(*cuts)


def _along(spec: Spec, dim: int, part: slice) -> Box:
    return (*[_ALL] * (dim % spec.ndim), part)


def _product(terms: Callable[..., Ints], piece: Callable[..., Piece]) -> LongSum:
    """From what gives the shape that is summed over, and the piece for a box of that."""

    def is_thin(output: Spec) -> bool:
        return min((1, 1, *output.shape)[-2:]) < _THINNEST_WIDE

    def length(*arguments: Any) -> float:
        longest = _LONGEST if arguments[0].dtype in HALVES else _DEEPEST
        return math.prod(terms(*arguments)) / (_LONGEST_THIN if is_thin(arguments[-1]) else longest)

    def pieces(threads: int, *arguments: Any) -> Iterator[Piece]:
        most = _THIN_PIECE if is_thin(arguments[-1]) else _DEEPEST
        return (piece(box, *arguments[:2]) for box in _boxes(terms(*arguments), most))

    return LongSum(length, pieces)


def _matmul_terms(input: Spec, *rest: Any) -> Ints:
    """The kernel for one product of two float32 vectors cuts it itself."""
    return () if rest[-1].numel == 1 and input.dtype is float32 else input.shape[-1:]


def _matmul_piece(box: Box, input: Spec, other: Spec) -> Piece:
    return Piece({0: _along(input, -1, *box), 1: _along(other, -min(other.ndim, 2), *box)})


def _linear_piece(box: Box, input: Spec, weight: Spec) -> Piece:
    return Piece({0: _along(input, -1, *box), 1: _along(weight, -1, *box)}, {2: None} if box[0].start else {})


MATMUL = _product(_matmul_terms, _matmul_piece)
LINEAR = _product(lambda input, *rest: input.shape[-1:], _linear_piece)
SUMMED_OUTER = _product(lambda left, *rest: left.shape[:-1], lambda box, *factors: Piece({0: box, 1: box}))


def _reach(image: Spec, results: Box, taps: Box, stride: Ints, padding: Any, dilation: Ints) -> Any:
    """The box of the image that some taps read for some results, and its padding. None if it is empty."""
    box, around = [], []
    for size, result, tap, step, (before, _), gap in zip(
        image.shape[2:], results, taps, stride, padding, dilation
    ):
        first = result.start * step + tap.start * gap - before
        stop = (result.stop - 1) * step + (tap.stop - 1) * gap - before + 1
        if stop <= 0 or first >= size:
            return None
        box.append(slice(max(first, 0), min(stop, size)))
        around.append((max(-first, 0), max(stop - size, 0)))
    return tuple(box), tuple(around)


def _whole(spec: Spec) -> Box:
    return tuple(slice(0, size) for size in spec.shape[2:])


def _weight_pieces(threads: int, grad: Spec, input: Spec, like: Spec, *geometry: Any) -> Iterator[Piece]:
    """Each thread gets its share of a piece, and whole images where they are short enough."""
    pixels = math.prod(grad.shape[2:])
    if pixels <= _LONGEST:
        most = threads * max(pixels, _THIN_PIECE)
    else:  # threads share one image only by its channels
        most = _THIN_PIECE * (threads if like.shape[1] >= _THINNEST_WIDE else 1)
    for images, *results in _boxes((grad.shape[0], *grad.shape[2:]), most):
        if tuple(results) == _whole(grad):
            yield Piece({0: (images,), 1: (images,)})
        elif reach := _reach(input, tuple(results), _whole(like), *geometry[:3]):
            yield Piece({0: (images, _ALL, *results), 1: (images, _ALL, *reach[0])}, {4: reach[1]})


def _filter_boxes(channels: int, weight: Spec, groups: int) -> Iterator[Box]:
    """Boxes of the summed channels and the taps. The channels of groups lie apart, and so stay whole."""
    if groups == 1:
        return _boxes((channels, *weight.shape[2:]), _THIN_PIECE)
    return ((_ALL, *taps) for taps in _boxes(weight.shape[2:], _THIN_PIECE * groups // channels))


def _forward_pieces(threads: int, input: Spec, weight: Spec, bias: Any, *rest: Any) -> Iterator[Piece]:
    *geometry, groups, output = rest
    later: dict[int, Any] = {}
    for channels, *taps in _filter_boxes(input.shape[1], weight, groups):
        if reach := _reach(input, _whole(output), tuple(taps), *geometry):
            yield Piece({0: (_ALL, channels, *reach[0]), 1: (_ALL, channels, *taps)}, {4: reach[1], **later})
            later = {2: None}  # the bias is added once


def _transposed_pieces(threads: int, input: Spec, weight: Spec, size: Ints, *rest: Any) -> Iterator[Piece]:
    *geometry, groups, output = rest
    for channels, *taps in _filter_boxes(input.shape[1], weight, groups):
        if reach := _reach(output, _whole(input), tuple(taps), *geometry):
            replaced = {2: tuple(part.stop - part.start for part in reach[0]), 4: reach[1]}
            yield Piece({0: (_ALL, channels), 1: (channels, _ALL, *taps)}, replaced, (_ALL, _ALL, *reach[0]))


def _filter_length(input: Spec, weight: Spec, *rest: Any) -> float:
    return float(input.shape[1] / rest[-2] * math.prod(weight.shape[2:]) / _LONGEST_THIN)


CONVOLUTION = LongSum(_filter_length, _forward_pieces)
TRANSPOSED = LongSum(_filter_length, _transposed_pieces)
WEIGHT_GRADIENT = LongSum(
    lambda grad, *rest: grad.shape[0] * math.prod(grad.shape[2:]) / _LONGEST, _weight_pieces
)
