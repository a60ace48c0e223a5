"""Reductions of float32 and half precision."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from eagerflow._backends.cuda import compiler
from eagerflow._backends.cuda.compiler import FLOATS, THREADS, WARP, blocks_for, flat, kernels, merged
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec

_FUNCTORS = {"sum": "Sum", "mean": "Sum", "amax": "Amax", "amin": "Amin"}
_BUSY_THREADS = 1 << 17  # enough to fill a large GPU
_TERMS_A_THREAD = 32, 2048  # fewer are not worth a second launch, and more would round too much


def reducer(
    functor: str, input: Spec, dims: Ints, out: Spec, divisor: float = 1
) -> Callable[[int, int], None]:
    """`reduce(input, out)` on pointers. `out` has the kept dimensions alone."""
    axes = list(enumerate(zip(input.shape, input.strides)))
    remaining = [dim for axis, dim in axes if axis not in dims]
    kept = merged(((*dim, stride) for dim, stride in zip(remaining, out.strides, strict=True)), 2, 1)
    reduced = merged((dim for axis, dim in axes if axis in dims), 1)
    terms = input.numel // out.numel
    by_block = terms >= WARP and (out.numel < WARP or reduced[0][1] < kept[0][1])
    team = compiler.row_threads(terms) if by_block else 1
    fewest, most = (team * each for each in _TERMS_A_THREAD)
    length = min(max(fewest, input.numel * team // _BUSY_THREADS), most)
    parts = blocks_for(terms, length)
    if parts > 1:
        partial_results = out.like((parts, *out.shape), float32)
        finish = reducer(functor, partial_results, (0,), out, divisor)
        kept = merged(((*dim, stride) for dim, stride in zip(remaining, partial_results.strides[1:])), 2, 1)
    kernel = (
        f"Reduce<{functor}, {str(by_block).lower()}, {compiler.index_type(input.numel)}, {len(kept)}, "
        f"{len(reduced)}, {FLOATS[out.dtype if parts == 1 else float32]}, {FLOATS[input.dtype]}>"
    )
    sizes = [out.numel, terms, parts, length, float(divisor if parts == 1 else 1)]
    launch = compiler.launcher("reduce", kernel, "2Q", [*sizes, *flat(kept), *flat(reduced)])
    grid = (out.numel * parts, team) if by_block else (blocks_for(out.numel * parts), THREADS)
    if parts == 1:
        return lambda input, out: launch(*grid, out, input)

    def reduce(input: int, out: int) -> None:
        scratch = workspace(partial_results.nbytes)
        launch(*grid, pointer(scratch), input)
        finish(pointer(scratch), out)

    return reduce


def _plan_reduction(name: str, input: Spec, dims: Ints, keepdim: bool, out: Spec) -> Run | None:
    if input.dtype not in FLOATS or out.dtype not in FLOATS:
        return None
    if keepdim:
        kept = [axis for axis in range(out.ndim) if axis not in dims]
        out = out.window(tuple(out.shape[axis] for axis in kept), tuple(out.strides[axis] for axis in kept))
    by_column = name == "sum" and input.contiguous and dims == tuple(range(len(dims)))
    divisor = input.numel // out.numel if name == "mean" else 1
    reduce = reducer("ColwiseSum" if by_column else _FUNCTORS[name], input, dims, out, divisor)
    return lambda input, dims, keepdim, out: reduce(pointer(input), pointer(out))


for _name in _FUNCTORS:
    kernels.planner(_name)(partial(_plan_reduction, _name))
