"""Attention masks that are a rule on indices, and a list of the blocks where it lets anything through."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.batch import over_samples
from eagerflow.nn.functional import pad
from eagerflow.nn.modules.utils import _pair

Rule = Callable[..., Tensor]
_DEFAULT_SPARSE_BLOCK_SIZE = 128
_LISTS = [
    f"{kind}{side}_{part}"
    for side in ("kv", "q")
    for kind in ("", "full_")
    for part in ("num_blocks", "indices")
]


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    """The rule that masks nothing."""
    return batch.new_ones((), dtype=ef.bool)


def _folded(combine: Rule, start: bool, mask_mods: tuple[Rule, ...]) -> Rule:
    if not all(map(callable, mask_mods)):
        raise RuntimeError(f"expected mask_mod functions, got {mask_mods}")

    def rule(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        result = b.new_full((), start, dtype=ef.bool)
        for each in mask_mods:
            result = combine(result, each(b, h, q_idx, kv_idx))
        return result

    return rule


def and_masks(*mask_mods: Rule) -> Rule:
    """The rule that allows what all of these do."""
    return _folded(ef.logical_and, True, mask_mods)


def or_masks(*mask_mods: Rule) -> Rule:
    """The rule that allows what any of these does."""
    return _folded(ef.logical_or, False, mask_mods)


def index_grid(batch: int | None, heads: int | None, rows: Tensor, columns: Tensor) -> list[Tensor]:
    """The values of each of the four indices."""
    return [*(ef.arange(each or 1, device=rows.device) for each in (batch, heads)), rows, columns]


def evaluated(rule: Rule, grid: list[Tensor], *scores: Tensor) -> Tensor:
    """A rule that is written for one element, at every point of the grid."""

    def along(axis: int, *values: Any) -> Any:
        if axis < len(grid):
            dims = [0 if at < len(scores) or at == len(scores) + axis else None for at in range(len(values))]
            return over_samples(functools.partial(along, axis + 1), values, dims, len(grid[axis]))
        result = rule(*values)
        result = result if isinstance(result, Tensor) else ef.tensor(result, device=grid[0].device)
        if result.numel() != 1:
            raise ValueError(
                f"flex_attention: a rule must give one number, got the shape {tuple(result.shape)}"
            )
        return result.reshape(()) if result.ndim else result

    return along(0, *scores, *grid)


def allowed_by(rule: Rule, grid: list[Tensor]) -> Tensor:
    """A mask on the grid, with one sample or head if the rule does not tell them apart."""
    result = evaluated(rule, grid)
    return result[tuple(slice(None if step else 1) for step in result.stride()[:2])].bool()


def create_mask(
    mod_fn: Rule, B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: Any = None
) -> Tensor:
    """What a `mask_mod` allows, or a `score_mod` leaves finite, as a bool tensor (B, H, Q_LEN, KV_LEN)."""
    grid = index_grid(B, H, ef.arange(Q_LEN, device=device), ef.arange(KV_LEN, device=device))
    if sum(each.default is each.empty for each in inspect.signature(mod_fn).parameters.values()) == 5:
        scores = ef.zeros([each.numel() for each in grid], device=device)
        return ~evaluated(mod_fn, grid, scores).isneginf()
    return evaluated(mod_fn, grid).bool()


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    return blocks.sum(-1).int(), blocks.int().argsort(dim=-1, descending=True, stable=True).int()


def _rule_of_a_slice(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    raise RuntimeError(
        "flex_attention: a slice of a BlockMask counts its indices from 0 again; set its mask_mod to a rule "
        "that adds the slice's offsets"
    )


def _by_query(full: int, part: int) -> Any:
    """One of the lists for each column of blocks, which nothing here needs unless a program reads it."""

    def read(mask: BlockMask) -> Tensor | None:
        return None if full and mask.full_kv_indices is None else _listed(mask._ef_blocks()[full].mT)[part]

    return functools.cached_property(read)


class BlockMask:
    """For each row, how many and which blocks are partly open, where `mask_mod` decides, and fully open."""

    q_num_blocks, q_indices = _by_query(0, 0), _by_query(0, 1)
    full_q_num_blocks, full_q_indices = _by_query(1, 0), _by_query(1, 1)

    def __init__(
        self,
        seq_lengths: tuple[int, int],
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None,
        full_kv_indices: Tensor | None,
        q_num_blocks: Tensor | None = None,
        q_indices: Tensor | None = None,
        full_q_num_blocks: Tensor | None = None,
        full_q_indices: Tensor | None = None,
        BLOCK_SIZE: tuple[int, int] = (_DEFAULT_SPARSE_BLOCK_SIZE, _DEFAULT_SPARSE_BLOCK_SIZE),
        mask_mod: Rule = noop_mask,
    ) -> None:
        by_query = zip(_LISTS[4:], (q_num_blocks, q_indices, full_q_num_blocks, full_q_indices))
        vars(self).update({name: each for name, each in by_query if each is not None})
        self.seq_lengths, self.BLOCK_SIZE, self.mask_mod = seq_lengths, BLOCK_SIZE, mask_mod
        self.kv_num_blocks, self.kv_indices = kv_num_blocks, kv_indices
        self.full_kv_num_blocks, self.full_kv_indices = full_kv_num_blocks, full_kv_indices

    @classmethod
    def from_kv_blocks(
        cls,
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None = None,
        full_kv_indices: Tensor | None = None,
        BLOCK_SIZE: Any = _DEFAULT_SPARSE_BLOCK_SIZE,
        mask_mod: Rule | None = None,
        seq_lengths: tuple[int, int] | None = None,
        compute_q_blocks: bool = True,
    ) -> BlockMask:
        """The mask of these lists. Its lengths are by default those of all their blocks."""
        if kv_indices.ndim < 2 or (full_kv_num_blocks is None) != (full_kv_indices is None):
            raise RuntimeError(
                "from_kv_blocks: expected kv_indices (..., rows, blocks), and both or neither of "
                "full_kv_num_blocks and full_kv_indices"
            )
        down, across = _pair(BLOCK_SIZE)
        lengths = seq_lengths or (kv_indices.size(-2) * down, kv_indices.size(-1) * across)
        lists = kv_num_blocks, kv_indices, full_kv_num_blocks, full_kv_indices
        mask = cls(lengths, *lists, BLOCK_SIZE=(down, across), mask_mod=mask_mod or noop_mask)
        if not compute_q_blocks:
            vars(mask).update(dict.fromkeys(_LISTS[4:]))
        return mask

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.kv_indices.shape[:-2], *self.seq_lengths

    def _ef_blocks(self) -> tuple[Tensor, Tensor]:
        """Which blocks are partly open, and which fully."""
        width = -(-self.seq_lengths[1] // self.BLOCK_SIZE[1])

        def spread(counts: Tensor, indices: Tensor) -> Tensor:
            unused = ef.arange(indices.size(-1), device=indices.device) >= counts[..., None]
            blocks = indices.new_zeros(*counts.shape, width + 1, dtype=ef.bool)
            return blocks.scatter_(-1, indices.long().masked_fill(unused, width), True)[..., :width]

        partly = spread(self.kv_num_blocks, self.kv_indices)
        if self.full_kv_num_blocks is None or self.full_kv_indices is None:
            return partly, ef.zeros_like(partly)
        return partly, spread(self.full_kv_num_blocks, self.full_kv_indices)

    def to_dense(self) -> Tensor:
        """1 for each block that is not wholly masked."""
        return ef.logical_or(*self._ef_blocks()).int()

    def sparsity(self) -> float:
        """The percentage of blocks that are wholly masked."""
        return 100 * (1 - self.to_dense().double().mean().item())

    def to(self, device: Any) -> BlockMask:
        """The mask with its lists on another device. The tensors that `mask_mod` reads do not move."""
        return self._ef_changed(lambda each: each.to(device), self.mask_mod)

    def __getitem__(self, index: Any) -> BlockMask:
        """Some samples, heads and rows of blocks; no dimension is dropped. Set the result's `mask_mod`."""
        parts = index if isinstance(index, tuple) else (index,)
        kept = tuple([each] if isinstance(each, int) else each for each in parts)

        def sliced(lists: Tensor) -> Tensor:
            for dim, each in enumerate(kept):
                lists = lists[
                    (slice(None),) * dim + (each.reshape(-1) if isinstance(each, Tensor) else each,)
                ]
            return lists

        if len(kept) > self.kv_num_blocks.ndim:
            raise IndexError(
                f"BlockMask: expected at most {self.kv_num_blocks.ndim} indices, got {len(kept)}"
            )
        return self._ef_changed(sliced, noop_mask if self.mask_mod is noop_mask else _rule_of_a_slice)

    def _ef_changed(self, change: Callable[[Tensor], Tensor], mask_mod: Rule) -> BlockMask:
        lists: tuple[Any, Any, Any, Any] = (
            change(self.kv_num_blocks),
            change(self.kv_indices),
            None if self.full_kv_num_blocks is None else change(self.full_kv_num_blocks),
            None if self.full_kv_indices is None else change(self.full_kv_indices),
        )
        return BlockMask(self.seq_lengths, *lists, BLOCK_SIZE=self.BLOCK_SIZE, mask_mod=mask_mod)

    def numel(self) -> int:
        """The number of scores that it covers, masked or not."""
        return math.prod(self.shape)

    def as_tuple(self, flatten: bool = True) -> tuple[Any, ...]:
        """The lengths, the eight lists, the block size and `mask_mod`. `flatten` spreads out the pairs."""
        lengths, size = (each if flatten else [each] for each in (self.seq_lengths, self.BLOCK_SIZE))
        return *lengths, *(getattr(self, name) for name in _LISTS), *size, self.mask_mod

    def to_string(self, grid_size: int | tuple[int, int] = (20, 20), limit: int = 4) -> str:
        """Pictures of `limit` samples and heads, each of at most `grid_size` cells (-1: a cell a block)."""
        blocks, lines = self.to_dense(), []
        sizes = zip(blocks.shape[-2:], _pair(grid_size))
        down, across = (1 if most == -1 else max(1, -(-size // most)) for size, most in sizes)
        places = list(itertools.product(*map(range, blocks.shape[:-2])))
        for place in places[:limit]:
            lines.append(str(place))
            for rows in blocks[place].split(down):
                cells = rows.split(across, 1)
                lines.append("".join("██" if each.all() else "░░" if each.any() else "  " for each in cells))
        return "\n".join(lines + ["..."] * (len(places) > limit))

    def __str__(self) -> str:
        return f"{self!r}\n{self.to_string()}"

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, sparsity={self.sparsity():.2f}%)"


def create_block_mask(
    mask_mod: Rule,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: Any = _DEFAULT_SPARSE_BLOCK_SIZE,
    _compile: bool = False,
    separate_full_blocks: bool = True,
) -> BlockMask:
    """The mask of `mask_mod(b, h, q_idx, kv_idx)`. A `B` or `H` of None means the same for all.

    With `separate_full_blocks`, blocks that are wholly open are listed apart, and skip the rule.
    `_compile` could only guide a compiler.
    """
    down, across = _pair(BLOCK_SIZE)
    columns, counts = ef.arange(KV_LEN, device=device), []
    for rows in ef.arange(Q_LEN, device=device).split(down):
        allowed = allowed_by(mask_mod, index_grid(B, H, rows, columns)).sum(2).expand(B or 1, H or 1, -1)
        counts.append(pad(allowed, (0, -KV_LEN % across)).unflatten(2, (-1, across)).sum(3))
    open_elements = ef.stack(counts, 2)
    full = open_elements == down * across
    lists: tuple[Any, Any, Any, Any] = (*_listed(open_elements > 0), None, None)
    if separate_full_blocks:
        lists = *_listed((open_elements > 0) & ~full), *_listed(full)
    return BlockMask((Q_LEN, KV_LEN), *lists, BLOCK_SIZE=(down, across), mask_mod=mask_mod)
