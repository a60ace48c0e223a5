"""Attention masks that are a rule on indices, and a list of the blocks where it lets anything through."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.mapped import Level, aligned, mapped
from eagerflow.nn.functional import pad
from eagerflow.nn.modules.utils import _pair

Rule = Callable[..., Tensor]
_DEFAULT_SPARSE_BLOCK_SIZE = 128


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
    levels = tuple(Level(len(each)) for each in grid)
    indices = [mapped(each, (level,)) for each, level in zip(grid, levels)]
    with switched(vmap=levels[0]):
        result = rule(*(mapped(each, levels) for each in scores), *indices)
    result = result if isinstance(result, Tensor) else ef.tensor(result, device=grid[0].device)
    if result.numel() != 1:
        raise ValueError(f"flex_attention: a rule must give one number, got the shape {tuple(result.shape)}")
    return aligned(result.reshape(()) if result.ndim else result, levels, 0).expand([*map(len, grid)])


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


class BlockMask:
    """For each row, how many and which blocks are partly open, where `mask_mod` decides, and fully open."""

    def __init__(
        self,
        seq_lengths: tuple[int, int],
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None,
        full_kv_indices: Tensor | None,
        *,
        BLOCK_SIZE: tuple[int, int],
        mask_mod: Rule,
    ) -> None:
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
        return cls(lengths, *lists, BLOCK_SIZE=(down, across), mask_mod=mask_mod or noop_mask)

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
        lists = self.kv_num_blocks, self.kv_indices, self.full_kv_num_blocks, self.full_kv_indices
        moved: Any = (None if each is None else each.to(device) for each in lists)
        return BlockMask(self.seq_lengths, *moved, BLOCK_SIZE=self.BLOCK_SIZE, mask_mod=self.mask_mod)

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
) -> BlockMask:
    """The mask of `mask_mod(b, h, q_idx, kv_idx)`. A `B` or `H` of None means the same for all.

    `_compile` could only guide a compiler.
    """
    down, across = _pair(BLOCK_SIZE)
    columns, counts = ef.arange(KV_LEN, device=device), []
    for rows in ef.arange(Q_LEN, device=device).split(down):
        allowed = evaluated(mask_mod, index_grid(B, H, rows, columns)).bool().sum(2)
        counts.append(pad(allowed, (0, -KV_LEN % across)).unflatten(2, (-1, across)).sum(3))
    open_elements = ef.stack(counts, 2)
    full = open_elements == down * across
    lists = *_listed((open_elements > 0) & ~full), *_listed(full)
    return BlockMask((Q_LEN, KV_LEN), *lists, BLOCK_SIZE=(down, across), mask_mod=mask_mod)
