"""Batches of sequences of different lengths: padded to one length, or packed with no padding."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import eagerflow as ef
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.nn.rnn import checked_batch_sizes

__all__ = [
    "PackedSequence", "invert_permutation",
    "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence",
    "unpack_sequence", "unpad_sequence",
]  # fmt: skip

_FEW_SEQUENCES = 12  # so many are quicker copied one by one than by one indexed write


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo these."""
    return None if permutation is None else permutation.argsort()


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences with no padding, as `pack_padded_sequence` and `pack_sequence` make them.

    `data` holds step after step; step t has the `batch_sizes[t]` longest sequences, longest first.
    `sorted_indices` are those sequences' places in the original batch, and `unsorted_indices` the inverse.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if batch_sizes is None:
            if not isinstance(data, (tuple, list)) or len(data) != 2:
                raise TypeError(
                    "PackedSequence: expected data and batch_sizes; use pack_sequence to make one"
                )
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences with their data converted; arguments as for `Tensor.to`."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        indices = (None if each is None else each.to(data.device) for each in self[2:])
        return type(self)(data, self.batch_sizes, *indices)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self.to(self.data.new_empty(0).cuda(*args, **kwargs).device)

    def pin_memory(self) -> PackedSequence:
        indices = (None if each is None else each.pin_memory() for each in self[2:])
        return type(self)(self.data.pin_memory(), self.batch_sizes, *indices)

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    def double(self) -> PackedSequence:
        return self.to(ef.float64)

    def float(self) -> PackedSequence:
        return self.to(ef.float32)

    def half(self) -> PackedSequence:
        return self.to(ef.float16)

    def long(self) -> PackedSequence:
        return self.to(ef.int64)

    def int(self) -> PackedSequence:
        return self.to(ef.int32)

    def short(self) -> PackedSequence:
        return self.to(ef.int16)

    def char(self) -> PackedSequence:
        return self.to(ef.int8)

    def byte(self) -> PackedSequence:
        return self.to(ef.uint8)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def _as_lengths(name: str, lengths: Any, batch: int) -> Array:
    found = np.array(lengths.tolist() if isinstance(lengths, Tensor) else list(lengths), np.int64)
    if found.shape != (batch,):
        raise RuntimeError(
            f"{name}: expected one length for each of {batch} sequences, got shape {found.shape}"
        )
    return found


def _places(batch_sizes: Array, order: Array) -> tuple[Array, Array]:
    """For each packed row, its step and its sequence."""
    steps = np.repeat(np.arange(len(batch_sizes)), batch_sizes)
    return steps, order[np.arange(len(steps)) - (np.cumsum(batch_sizes) - batch_sizes)[steps]]


def _pack(
    name: str, rows: Tensor, starts: Array, stride: int, lengths: Array, is_sorted: bool
) -> PackedSequence:
    """Step t of sequence b is `rows[starts[b] + t * stride]`."""
    if lengths.min() < 1:
        raise RuntimeError(f"{name}: every length must be greater than 0, got {lengths.min()}")
    if is_sorted and (lengths[:-1] < lengths[1:]).any():
        raise RuntimeError(
            f"{name}: lengths must be sorted in decreasing order, got {lengths.tolist()}; "
            "pass enforce_sorted=False"
        )
    order = np.argsort(-lengths, kind="stable")
    batch_sizes = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    steps, sequences = _places(batch_sizes, order)
    data = rows.index_select(0, tensor(starts[sequences] + steps * stride))
    return PackedSequence(
        data,
        tensor(batch_sizes),
        None if is_sorted else tensor(order, device=data.device),
    )


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack a padded (steps, batch, ...) tensor. With `enforce_sorted`, the longest sequence comes first."""
    name = "pack_padded_sequence"
    require_tensor(name, input)
    if input.ndim < 2 or not input.numel():
        raise RuntimeError(
            f"{name}: expected a non-empty tensor with steps and a batch, got shape {tuple(input.shape)}"
        )
    batch, steps = input.shape[:2] if batch_first else input.shape[1::-1]
    found = _as_lengths(name, lengths, batch)
    if found.max() > steps:
        raise RuntimeError(
            f"{name}: a length of {found.max()} exceeds the input's {steps} steps; check batch_first"
        )
    apart, stride = (steps, 1) if batch_first else (1, batch)
    return _pack(name, input.flatten(0, 1), np.arange(batch) * apart, stride, found, enforce_sorted)


def _as_sequences(name: str, sequences: Iterable[Tensor]) -> list[Tensor]:
    if not isinstance(sequences, (list, Iterable)):
        raise RuntimeError(f"{name}: expected an iterable of tensors, got {type(sequences).__name__}")
    listed = list(sequences)
    if not listed:
        raise RuntimeError(f"{name}: received an empty list of sequences")
    for each in listed:
        require_tensor(name, each, "sequences")
        shape = each._ef_memory.spec.shape
        if not shape or shape[1:] != listed[0]._ef_memory.spec.shape[1:]:
            raise RuntimeError(
                f"{name}: sequences may differ only in their first dimension, "
                f"got shapes {tuple(listed[0].shape)} and {tuple(each.shape)}"
            )
    return [each if each.dtype is listed[0].dtype else each.to(listed[0].dtype) for each in listed]


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of shape (length, ...). With `enforce_sorted`, the longest comes first."""
    listed = _as_sequences("pack_sequence", sequences)
    lengths = np.array([len(each) for each in listed], np.int64)
    return _pack("pack_sequence", ef.cat(listed), np.cumsum(lengths) - lengths, 1, lengths, enforce_sorted)


def _padded(
    rows: Tensor, steps: Array, sequences: Array, shape: tuple[int, int], batch_first: bool, value: float
) -> Tensor:
    """A (steps, batch) grid of `value`, with each of `rows` at its step and sequence."""
    places = sequences * shape[0] + steps if batch_first else steps * shape[1] + sequences
    grid = rows.new_full((shape[0] * shape[1], *rows.shape[1:]), value)
    grid[tensor(places)] = rows
    return grid.unflatten(0, shape[::-1] if batch_first else shape)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded (steps, batch, ...) tensor and the lengths, in the batch's original order."""
    name = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"{name}: expected a PackedSequence, got {type(sequence).__name__}")
    sizes = np.array(checked_batch_sizes(name, sequence.batch_sizes, len(sequence.data)))
    length, batch = len(sizes) if total_length is None else operator.index(total_length), int(sizes[0])
    if length < len(sizes):
        raise ValueError(f"{name}: total_length {length} is less than the longest sequence's {len(sizes)}")
    inverse = sequence.unsorted_indices
    if inverse is not None and sorted(inverse.tolist()) != list(range(batch)):
        raise RuntimeError(f"{name}: expected a PackedSequence's indices to name its {batch} sequences")
    steps, sequences = _places(sizes, np.arange(batch) if inverse is None else np.argsort(inverse.tolist()))
    padded = _padded(sequence.data, steps, sequences, (length, batch), batch_first, padding_value)
    return padded, tensor(np.bincount(sequences))


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors of shape (length, ...) into (longest, batch, ...), padding the shorter ones."""
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}")
    listed = _as_sequences("pad_sequence", sequences)
    longest, rest = max(map(len, listed)), listed[0].shape[1:]
    if len(listed) > _FEW_SEQUENCES:
        lengths = np.array([len(each) for each in listed], np.int64)
        owners = np.repeat(np.arange(len(listed)), lengths)
        origins = np.cumsum(lengths) - (longest if padding_side == "left" else lengths)
        places = np.arange(len(owners)) - origins[owners]
        return _padded(ef.cat(listed), places, owners, (longest, len(listed)), batch_first, padding_value)
    shape = (len(listed), longest) if batch_first else (longest, len(listed))
    padded = listed[0].new_full((*shape, *rest), padding_value)
    for at, each in enumerate(listed):
        steps = slice(len(each)) if padding_side == "right" else slice(longest - len(each), None)
        padded[(at, steps) if batch_first else (steps, at)] = each
    return padded


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The sequences of a padded tensor, each cut to its length."""
    require_tensor("unpad_sequence", padded_sequences, "padded_sequences")
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    found = _as_lengths("unpad_sequence", lengths, len(sequences))
    return [each[: max(length, 0)].clone() for each, length in zip(sequences, found.tolist())]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences of a `PackedSequence`, in their original order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)
