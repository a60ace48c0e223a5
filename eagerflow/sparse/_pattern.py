"""Where a sparse tensor's entries lie. A pattern never changes, so all that follows from it is kept."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.dtype import int32, int64
from eagerflow._core.values.spec import Ints
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere
from eagerflow._ops.create.filled import arange
from eagerflow._ops.linalg.sparse import group_entries
from eagerflow._ops.shape.aliases import multi_out
from eagerflow._ops.shape.joins import repeat_interleave, stack

_F = TypeVar("_F", bound=Callable[..., Any])
COO, CSR, CSC = Layout.sparse_coo, Layout.sparse_csr, Layout.sparse_csc
BSR, BSC = Layout.sparse_bsr, Layout.sparse_bsc
BY_ROWS, BLOCKED = (CSR, BSR), (BSR, BSC)
TRANSPOSE_OF = {CSR: CSC, CSC: CSR, BSR: BSC, BSC: BSR}
_BY_ROW, _BY_COLUMN = ("crow_indices", "col_indices"), ("ccol_indices", "row_indices")
INDEX_NAMES = {COO: ("indices",), CSR: _BY_ROW, BSR: _BY_ROW, CSC: _BY_COLUMN, BSC: _BY_COLUMN}


class Groups(NamedTuple):
    """A matrix's entries by row, as `_ops/linalg/sparse.py` takes them."""

    starts: Tensor
    columns: Tensor
    order: Tensor | None


class Merge(NamedTuple):
    """The distinct coordinates in ascending order, and for each entry its slot among them."""

    pattern: Pattern
    slots: Tensor
    picks: Tensor  # an entry for each slot


def private(tensor: Tensor) -> Tensor:
    """The same elements, which no write to `tensor` reaches. They are copied only if there is one."""
    return multi_out(tensor.detach().contiguous(), 1)[0]


def ravelled(coordinates: Tensor, shape: Sequence[int]) -> Tensor:
    """The place of each column of coordinates among the elements of a contiguous tensor."""
    places = coordinates[0] if shape else coordinates.new_zeros(coordinates.shape[1])
    for dim in range(1, len(shape)):
        places = coordinates[dim].add(places, alpha=shape[dim])
    return places


def unravelled(places: Tensor, shape: Sequence[int]) -> list[Tensor]:
    found = []
    for size in reversed(shape[1:]):
        found.append(places % max(size, 1))
        places = places // max(size, 1)
    return [places, *reversed(found)] if shape else []


def kept(method: _F) -> _F:
    """For what follows from a pattern and some constants alone."""

    @functools.wraps(method)
    def keeping(pattern: Pattern, *constants: Any) -> Any:
        key = method, *constants
        if key not in pattern.known:
            pattern.known[key] = method(pattern, *constants)
        return pattern.known[key]

    return cast(_F, keeping)


class Pattern:
    """`indices` are the layout's own, which nobody else can write. `shape` leaves out dense dimensions.

    The **entries** are the values with their `stored` dimensions flattened, so a block has several. Those at
    one coordinate add up. `coalesced` is what the user is told, and nothing relies on it.
    """

    def __init__(
        self,
        layout: Layout,
        shape: Sequence[int],
        indices: Sequence[Tensor],
        block: Ints = (),
        coalesced: bool = False,
    ) -> None:
        self.layout, self.shape, self.indices, self.block = layout, tuple(shape), tuple(indices), block
        self.coalesced, self.nnz = coalesced, indices[-1].shape[-1]
        self.batch = () if layout is COO else self.shape[:-2]
        self.stored = (*self.batch, self.nnz, *block)
        self.count = math.prod(self.stored)
        self.known: dict[Any, Any] = {}
        # By row and by column. A pattern shares the list with its transpose, which reads it from the end.
        self._groups: list[Groups | None] = [None, None]
        self._is_transpose = False

    def checked(self, name: str, strictly: bool = False) -> Pattern:
        """Every index lies within the shape. `strictly`, they are in the order that the layout promises."""
        if problem := self._coo_problem() if self.layout is COO else self._compressed_problem():
            raise RuntimeError(f"{name}: {problem}")
        if strictly and self.layout is COO and self.coalesced and not self.is_ordered():
            raise RuntimeError(f"{name}: is_coalesced is set, but the indices are unsorted or repeat")
        if strictly and self.layout is not COO and not self._blocks().is_ordered():
            raise RuntimeError(f"{name}: {INDEX_NAMES[self.layout][1]} must ascend strictly within each line")
        return self

    def _coo_problem(self) -> str | None:
        indices = self.indices[0]
        if indices.numel() and not indices.is_meta:
            for dim, (low, high) in enumerate(zip(indices.amin(1).tolist(), indices.amax(1).tolist())):
                if low < 0 or high >= self.shape[dim]:
                    stray = low if low < 0 else high
                    return f"index {stray} is out of range for dimension {dim}, of size {self.shape[dim]}"
        return None

    def _compressed_problem(self) -> str | None:
        (starts, others), (first, second) = self.indices, INDEX_NAMES[self.layout]
        if starts.dtype is not others.dtype or starts.dtype not in (int32, int64):
            return f"expected indices that are all int32 or all int64, got {starts.dtype} and {others.dtype}"
        if any(side < 1 or size % side for size, side in zip(self.shape[-2:], self.block)):
            return f"blocks of {self.block} do not tile a matrix of {self.shape[-2:]}"
        lines, length = self._grid()
        if starts.shape != (*self.batch, lines + 1) or others.shape[:-1] != self.batch:
            return (
                f"for the size {self.shape}, expected {first} of shape {(*self.batch, lines + 1)} and "
                f"{second} with the same batch, got {tuple(starts.shape)} and {tuple(others.shape)}"
            )
        ends = (starts[..., 0] != 0) | (starts[..., -1] != self.nnz)
        if holds_anywhere(ends) or holds_anywhere(starts[..., 1:] < starts[..., :-1]):
            return f"{first} must start at 0, never fall, and end at the number of entries, {self.nnz}"
        if holds_anywhere((others < 0) | (others.long() >= length)):
            return f"{second} must lie in [0, {length}), got {others.min().item()} to {others.max().item()}"
        return None

    def _grid(self) -> Ints:
        """The number of compressed lines, and their length, in blocks."""
        grid = tuple(size // side for size, side in zip(self.shape[-2:], self.block or (1, 1)))
        return grid if self.layout in BY_ROWS else grid[::-1]

    def _blocks(self) -> Pattern:
        """The batch, the compressed line and the place in it, of each block."""
        (starts, others), shape = self.indices, (*self.batch, *self._grid())
        lines = repeat_interleave(starts.diff().flatten().long(), output_size=others.numel())
        return Pattern(COO, shape, [stack([*unravelled(lines, shape[:-1]), others.flatten().long()])])

    @kept
    def coordinates(self) -> Tensor:
        """A row for each dimension of `shape`, and a column for each entry."""
        if self.layout is COO:
            return self.indices[0]
        found = self._blocks().indices[0]
        if self.layout not in BY_ROWS:
            found = stack([*found[:-2], found[-1], found[-2]])
        if not self.block:
            return found
        found = found[:, :, None, None].repeat(1, 1, *self.block)
        height, width = self.block
        found[-2] = found[-2] * height + arange(height, device=found.device).unsqueeze(1)
        found[-1] = found[-1] * width + arange(width, device=found.device)
        return found.flatten(1)

    def places(self) -> Tensor:
        return ravelled(self.coordinates(), self.shape)

    @kept
    def is_ordered(self) -> bool:
        """Whether the coordinates ascend strictly."""
        places = self.places()
        return not holds_anywhere(places[1:] <= places[:-1])

    @kept
    def merge(self) -> Merge | None:
        """None where it would change nothing."""
        if self.is_ordered():
            return None
        ascending, order = self.places().sort(stable=True)
        is_first = ascending != ascending.roll(1)
        is_first[0] = True
        picks = order[is_first]
        slots = order.new_empty(len(order)).index_copy_(0, order, is_first.cumsum(0) - 1)
        return Merge(ordered(self.shape, self.coordinates().index_select(1, picks)), slots, picks)

    def repeats(self) -> bool:
        """Whether some coordinate has several entries."""
        return (merge := self.merge()) is not None and merge.pattern.count < self.count

    @kept
    def as_coo(self, coalesced: bool) -> Pattern:
        """The same entries in the same order."""
        twin = Pattern(COO, self.shape, [self.coordinates()], coalesced=coalesced)
        twin._groups, twin._is_transpose = self._groups, self._is_transpose
        return twin

    @kept
    def permuted(self, dims: Ints) -> Pattern:
        """The same entries, with their coordinates in another order. A compressed one swaps its last two."""
        shape = [self.shape[dim] for dim in dims]
        if self.layout is COO:
            result = Pattern(COO, shape, [self.indices[0][list(dims)]])
        else:
            result = Pattern(TRANSPOSE_OF[self.layout], shape, self.indices, self.block[::-1])
        if dims == last_two_swapped(len(dims)) and not self.block:
            result._groups, result._is_transpose = self._groups, not self._is_transpose
        return result

    @kept
    def without(self, dims: Ints) -> Pattern:
        """The same entries, less their coordinates in some dimensions."""
        others = [dim for dim in range(len(self.shape)) if dim not in dims]
        coordinates = self.coordinates()
        indices = coordinates[others] if others else coordinates[:0]
        return Pattern(COO, [self.shape[dim] for dim in others], [indices])

    def diagonal_coordinates(self) -> tuple[Tensor, Tensor]:
        """The rows and columns in one matrix that has those of the batch along its diagonal."""
        coordinates = self.coordinates()
        if len(self.shape) == 2:
            return coordinates[0], coordinates[1]
        matrices = ravelled(coordinates, self.shape[:-2])
        rows, columns = (coordinates[dim].add(matrices, alpha=self.shape[dim]) for dim in (-2, -1))
        return rows, columns

    def groups(self, by_column: bool = False) -> Groups:
        """Of that matrix."""
        slot = by_column != self._is_transpose
        if (found := self._groups[slot]) is None:
            found = self._groups[slot] = self._grouped(by_column)
        return found

    def _grouped(self, by_column: bool) -> Groups:
        if self.layout is (CSC if by_column else CSR) and not self.batch:
            return Groups(self.indices[0].long(), self.indices[1].long(), None)
        rows, columns = self.diagonal_coordinates()[:: -1 if by_column else 1]
        count = math.prod(self.shape[:-2]) * self.shape[-1 if by_column else -2]
        starts, grouped, order = group_entries(rows, columns, count)
        in_order = not holds_anywhere(rows[1:] < rows[:-1])
        return Groups(starts, columns, None) if in_order else Groups(starts, grouped, order)


def last_two_swapped(ndim: int) -> Ints:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def ordered(shape: Sequence[int], coordinates: Tensor) -> Pattern:
    """For coordinates that are known to ascend strictly."""
    pattern = Pattern(COO, shape, [coordinates], coalesced=True)
    pattern.known[(Pattern.is_ordered.__wrapped__,)] = True  # type: ignore[attr-defined]
    return pattern


@kept
def compressed(source: Pattern, layout: Layout, block: Ints) -> tuple[Pattern, Tensor | None]:
    """The pattern of a compressed layout that holds these entries, and their slots unless they stay."""
    name, batch, (height, width) = f"to_{layout.name}", source.shape[:-2], block or (1, 1)
    if min(height, width) < 1 or source.shape[-2] % height or source.shape[-1] % width:
        raise RuntimeError(f"{name}: blocks of {block} do not tile a matrix of {source.shape[-2:]}")
    *matrices, rows, columns = source.coordinates()
    axes = [rows // height, columns // width] if block else [rows, columns]
    grid = [source.shape[-2] // height, source.shape[-1] // width]
    if layout not in BY_ROWS:
        axes, grid = axes[::-1], grid[::-1]
    blocks, slots = Pattern(COO, (*batch, *grid), [stack([*matrices, *axes])]), None
    if (merge := blocks.merge()) is not None:
        blocks, slots = merge.pattern, merge.slots
    if block:
        slots = arange(len(rows), device=rows.device) if slots is None else slots
        slots = (slots * height + rows % height) * width + columns % width
    lines = ravelled(blocks.indices[0], blocks.shape[:-1])
    counts = lines.bincount(minlength=math.prod(blocks.shape[:-1])).view(blocks.shape[:-1])
    starts = lines.new_zeros(*batch, grid[0] + 1)
    starts[..., 1:] = counts.cumsum(-1)
    nnz = blocks.count // max(math.prod(batch), 1)
    if holds_anywhere(starts[..., -1] != nnz):
        raise RuntimeError(
            f"{name}: expected the same number of specified elements in each matrix of the batch, got "
            f"{starts[..., -1].min().item()} to {starts[..., -1].max().item()}; use the COO layout"
        )
    others = blocks.indices[0][-1].clone().view(*batch, nnz)
    return Pattern(layout, source.shape, [starts, others], block), slots
