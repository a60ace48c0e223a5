"""Turns shapes and strides into the `Layout` that each strided loop in kernels/ reads.

Strides count elements. A dimension is a tuple of its size and each operand's stride, the output's first.
"""

import struct
from collections.abc import Collection, Iterable, Sequence

_Dim = tuple[int, ...]
_DIM_FIELDS = 6
_SINGLE = (1,) * _DIM_FIELDS
# A loop along fewer elements than this costs more to start than to run.
SHORT = 4


def _merged(dims: Iterable[_Dim], leader: int) -> list[_Dim]:
    """The fewest dimensions that cover the same elements, ordered by the strides in field `leader`."""
    merged: list[_Dim] = []
    for dim in sorted((dim for dim in dims if dim[0] != 1), key=lambda d: (d[leader] == 0, abs(d[leader]))):
        if merged and all(outer == inner * merged[-1][0] for inner, outer in zip(merged[-1][1:], dim[1:])):
            merged[-1] = (merged[-1][0] * dim[0], *merged[-1][1:])
        else:
            merged.append(dim)
    return merged


def _longer_first(dims: list[_Dim]) -> list[_Dim]:
    if len(dims) > 1 and dims[0][0] < SHORT <= dims[1][0] // SHORT:
        return [dims[1], dims[0], *dims[2:]]
    return dims


def _packed(dims: Iterable[_Dim]) -> bytes:
    return b"".join(struct.pack(f"{_DIM_FIELDS}q", *dim, *[0] * (_DIM_FIELDS - len(dim))) for dim in dims)


def elementwise_layout(shape: Sequence[int], strides: Sequence[Sequence[int] | None]) -> bytes:
    """`strides` has the output's, then each input's broadcast to `shape`, or None for a number."""
    numbers = sum(1 << operand for operand, own in enumerate(strides) if own is None)
    columns = [[0] * len(shape) if own is None else own for own in strides]
    dims = _longer_first(_merged(zip(shape, *columns), 1)) or [_SINGLE]
    return struct.pack("2q", len(dims), numbers) + _packed(dims)


def copy_layout(
    shape: Sequence[int], out_strides: Sequence[int], in_strides: Sequence[int], itemsize: int
) -> bytes:
    dims = _merged(zip(shape, out_strides, in_strides), 1) or [_SINGLE]
    adjacent = next((index for index, dim in enumerate(dims) if dim[2] == 1), 0)
    if adjacent and dims[0][1] == 1 and dims[0][2] > 1:
        dims.insert(1, dims.pop(adjacent))  # where the blocked transpose looks for it
    else:
        dims = _longer_first(dims)
    return struct.pack("2q", len(dims), itemsize) + _packed(dims)


def reduction_layout(
    shape: Sequence[int],
    out_strides: Sequence[int],
    in_strides: Sequence[int],
    axes: Collection[int],
    divisor: float = 1,
) -> bytes:
    """`shape` is the input's and is not empty. `out_strides` are those of a result with `keepdim`."""
    dims = list(enumerate(zip(shape, out_strides, in_strides)))
    kept = _merged((dim for axis, dim in dims if axis not in axes), 2)
    reduced = _merged(((dim[0], 0, dim[2]) for axis, dim in dims if axis in axes), 2) or [_SINGLE]
    length, _, stride, *_ = reduced[0]
    outer = bool(kept) and (0 < kept[0][2] < stride or length < 2 * SHORT <= kept[0][0])
    kept = kept or [_SINGLE]
    return struct.pack("3qd", len(kept), len(reduced), outer, divisor) + _packed(kept + reduced)
