"""Attention whose scores and mask are functions of the indices."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.attention._block_mask import _DEFAULT_SPARSE_BLOCK_SIZE as _DEFAULT_SPARSE_BLOCK_SIZE
from eagerflow.nn.attention._block_mask import (
    BlockMask,
    Rule,
    allowed_by,
    and_masks,
    create_block_mask,
    create_mask,
    evaluated,
    index_grid,
    noop_mask,
    or_masks,
)
from eagerflow.nn.functional import scaled_dot_product_attention

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "FlexKernelOptions",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]


class AuxRequest(NamedTuple):
    """What to return of each query's scores."""

    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    """The `logsumexp` and the largest of each query's scores, where asked for."""

    lse: Tensor | None = None
    max_scores: Tensor | None = None


class FlexKernelOptions(TypedDict, total=False):
    """Settings of a compiler's kernels, on which no result depends."""

    BACKEND: str
    BLOCK_M: int
    BLOCK_N: int
    num_stages: int
    num_warps: int


def _runs(seen: list[bool], size: int) -> list[slice]:
    """The stretches of consecutive open blocks. A row with none gets one key, to have something to mask."""
    edges = [at * size for at, (a, b) in enumerate(zip([False, *seen], [*seen, False])) if a != b]
    return [*map(slice, edges[::2], edges[1::2])] or [slice(1)]


def _taken(tensor: Tensor, runs: list[slice]) -> Tensor:
    """One run is a view, so that the tape keeps no copy of it."""
    pieces = [tensor[:, :, each] for each in runs]
    return pieces[0] if len(pieces) == 1 else ef.cat(pieces, 2)


def _strips(
    query: Tensor, length: int, mask: BlockMask | None
) -> Iterator[tuple[slice, list[slice], list[Tensor], Tensor | None]]:
    """For each row of blocks: its queries, the keys that they may see, their indices, and what is allowed."""
    batch, heads, count, _ = query.shape
    keys, queries = (ef.arange(each, device=query.device) for each in (length, count))
    down, across = (_DEFAULT_SPARSE_BLOCK_SIZE, 0) if mask is None else mask.BLOCK_SIZE
    strips = [slice(start, start + down) for start in range(0, max(count, 1), down)]
    if mask is None:
        yield from (
            (rows, [slice(None)], index_grid(batch, heads, queries[rows], keys), None) for rows in strips
        )
        return
    partly, fully = (each[(None,) * (4 - each.ndim)] for each in mask._ef_blocks())
    if tuple(mask.seq_lengths) != (count, length) or partly.size(2) < len(strips):
        raise ValueError(
            f"flex_attention: block_mask is for lengths {tuple(mask.seq_lengths)}, got {(count, length)}, "
            f"and has {partly.size(2)} rows of blocks; create one for these"
        )
    seen = (partly | fully).flatten(0, 1).any(0)
    is_plain = ((fully.flatten(0, 1).all(0) == seen).all(1) & seen.any(1)).tolist()
    for row, rows in enumerate(strips):
        runs = _runs(seen[row].tolist(), across)
        grid = index_grid(batch, heads, queries[rows], ef.cat([keys[each] for each in runs]))
        at = (..., slice(row, row + 1), grid[3] // across)
        yield (
            rows,
            runs,
            grid,
            None if is_plain[row] else fully[at] | (partly[at] & allowed_by(mask.mask_mod, grid)),
        )


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Rule | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Attention of (B, H, L, E) tensors, with each score changed by `score_mod(score, b, h, q_idx, kv_idx)`.

    A query that may see nothing gives zeros. `return_aux`, or `return_lse`, adds a second result.
    `kernel_options` could only guide a compiler.
    """
    shapes = [tuple(each.shape) for each in (query, key, value)]
    if {len(each) for each in shapes} != {4} or (
        query.size(1) % key.size(1) if enable_gqa else query.size(1) != key.size(1)
    ):
        raise ValueError(
            "flex_attention: expected query, key and value of shape (B, H, L, E) with as many heads, or with "
            f"enable_gqa a multiple for the query, got {shapes}"
        )
    key, value = (
        each.repeat_interleave(query.size(1) // each.size(1), 1) if enable_gqa else each
        for each in (key, value)
    )
    scale = 1 / math.sqrt(query.size(3)) if scale is None else scale
    wanted = return_aux or AuxRequest(lse=return_lse)
    if score_mod is None and block_mask is None and not any(wanted) and return_aux is None:
        return scaled_dot_product_attention(query, key, value, scale=scale)
    outputs, sums, peaks = [], [], []
    for rows, runs, grid, allowed in _strips(query, key.size(2), block_mask):
        q, k, v = query[:, :, rows], _taken(key, runs), _taken(value, runs)
        if score_mod is None and not any(wanted):
            outputs.append(scaled_dot_product_attention(q, k, v, allowed, scale=scale))
            continue
        scores = widened(q) @ widened(k).mT * scale
        scores = scores if score_mod is None else evaluated(score_mod, grid, scores).to(scores.dtype)
        scores = scores if allowed is None else scores.masked_fill(~allowed, -math.inf)
        peaks.append(scores.detach().amax(3))
        blind = peaks[-1].isneginf()
        scores = scores.masked_fill(blind[..., None], 0)
        sums.append(scores.logsumexp(3).masked_fill(blind, -math.inf))
        outputs.append((scores.softmax(3) @ widened(v)).masked_fill(blind[..., None], 0).to(query.dtype))
    extras = AuxOutput(*(ef.cat(each, 2) if asked else None for each, asked in zip((sums, peaks), wanted)))
    output = ef.cat(outputs, 2)
    return (output, extras) if return_aux else (output, extras.lse) if return_lse else output
