"""Functions on arrays."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.dispatch.writes import deliver
from eagerflow._core.mode import warn
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_floating, require_tensor, wrap_dim
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.folds import reduced_dims, reduced_shape

_SEGMENT_FOLDS = {
    "sum": ("sum", 0.0), "mean": ("sum", 0.0), "prod": ("prod", 1.0),
    "max": ("amax", -math.inf), "min": ("amin", math.inf),
    "amax": ("amax", -math.inf), "amin": ("amin", math.inf),
}  # fmt: skip


def _into(name: str, out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else deliver(name, out, result, ())


def chain_matmul(*matrices: Tensor, out: Tensor | None = None) -> Tensor:
    """The product of matrices, in the cheapest order, as `linalg.multi_dot` gives it."""
    if len(matrices) == 1 and isinstance(matrices[0], (list, tuple)):
        matrices = tuple(matrices[0])
    if not matrices or any(not isinstance(each, Tensor) or each.ndim != 2 for each in matrices):
        raise RuntimeError("chain_matmul: expected one or more matrices; for vectors use linalg.multi_dot")
    return _into("chain_matmul", out, ef.linalg.multi_dot(matrices) if matrices[1:] else matrices[0].clone())


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The first `N` powers of a vector's elements, as columns: the highest first, unless `increasing`."""
    require_tensor("vander", x, "x")
    N = x.numel() if N is None else N
    if x.ndim != 1 or N < 0:
        raise RuntimeError(
            f"vander: expected a vector and N of 0 or more, got shape {tuple(x.shape)} and {N}"
        )
    factors = ef.cat([x.new_ones(len(x), 1), x.unsqueeze(1).expand(-1, max(N - 1, 0))], 1)
    powers = factors.cumprod(1)[:, :N]
    return powers.contiguous() if increasing else powers.flip(1)


def range(
    start: Any,
    end: Any,
    step: Any = 1,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`arange` that includes `end`, in the default float dtype."""
    warn("range includes its end, unlike Python's, and is deprecated; use arange")
    start, end, step = float(start), float(end), float(step)
    if not step or not 0 <= (steps := (end - start) / step) < math.inf:
        raise RuntimeError(f"range: expected finite bounds and a step towards end, got {(start, end, step)}")
    counts = ef.arange(int(steps) + 1, dtype=ef.float64, layout=layout, device=device)
    dtype = dtype or (ef.get_default_dtype() if out is None else out.dtype)
    return _into("range", out, (counts * step + start).to(dtype).requires_grad_(requires_grad))


def from_file(
    filename: Any,
    shared: bool | None = None,
    size: int = 0,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> Tensor:
    """A vector on a mapping of a file's first `size` elements. Writes reach the file only if `shared`."""
    like = ef.empty(0, dtype=dtype, layout=layout, device=device or "cpu")
    if not like.is_cpu or pin_memory or size < 0:
        raise RuntimeError("from_file: expected a size of 0 or more, the CPU, and no pin_memory")
    mapped = ef.UntypedStorage.from_file(filename, bool(shared), size * like.itemsize)
    return ef.asarray(mapped, dtype=like.dtype, device="cpu").requires_grad_(requires_grad)


def detach_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy that records nothing."""
    require_tensor("detach_copy", input)
    return ef.alias_copy(input.detach(), out=out)


def hash_tensor(input: Tensor, dim: Any = None, *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or, along `dim`, of the elements' bits as float64 or int64. It ignores their order."""
    dims = reduced_dims("hash_tensor", input, dim)
    if mode != 0 or input.is_complex():
        raise RuntimeError(f"hash_tensor: expected mode 0 and real values, got {mode} and {input.dtype}")
    bits = input.detach().double().view(ef.int64) if input.is_floating_point() else input.long()
    for each in dims if input.ndim else ():
        while (count := bits.size(each)) != 1:
            if count % 2 or not count:
                bits = ef.cat([bits, bits.new_zeros(reduced_shape(bits.shape, (each,), True))], each)
            bits = ef.bitwise_xor(*bits.chunk(2, each)) if count else bits
    return bits.reshape(reduced_shape(input.shape, dims, keepdim)).clone().view(ef.uint64)


def view_as_real_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """What `view_as_real` views, as a contiguous copy."""
    return ef.alias_copy(ef.view_as_real(input), out=out)


def view_as_complex_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """What `view_as_complex` views, as a contiguous copy."""
    require_tensor("view_as_complex_copy", input)
    return _into("view_as_complex_copy", out, ef.view_as_complex(ef.alias_copy(input)))


def frobenius_norm(input: Tensor, dim: Any, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The root of the sum of squares along `dim`."""
    return _into("frobenius_norm", out, ef.linalg.vector_norm(input, 2, dim, keepdim))


def nuclear_norm(
    input: Tensor, dim: Any = (-2, -1), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The sum of the singular values of the matrices along `dim`."""
    if isinstance(dim, bool):
        dim, keepdim = (-2, -1), dim
    return _into("nuclear_norm", out, ef.linalg.matrix_norm(input, "nuc", dim, keepdim))


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast with `v`. -1 means one norm of everything."""
    require_tensor("norm_except_dim", v, "v")
    if dim == -1:
        return ef.linalg.vector_norm(v, pow)
    kept = wrap_dim("norm_except_dim", dim, v.ndim)
    others = [each for each in builtins.range(v.ndim + 1) if each != kept]
    return ef.linalg.vector_norm(v.unsqueeze(-1), pow, others, True).squeeze(-1)


@rounds_once
def _snapped(input: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int) -> Tensor:
    require_floating("fake_quantize", input.dtype)
    if quant_min > quant_max or holds_anywhere((zero_point < quant_min) | (zero_point > quant_max)):
        raise RuntimeError(
            f"fake_quantize: expected quant_min <= zero_point <= quant_max, for {quant_min} and {quant_max}"
        )
    scale, zero_point = scale.detach().to(input), zero_point.detach().to(input)
    levels = (input.detach() * scale.reciprocal()).round() + zero_point
    snapped = (levels.clamp(quant_min, quant_max) - zero_point) * scale
    if not input.requires_grad:
        return snapped
    return snapped + select_where((levels >= quant_min) & (levels <= quant_max), input - input.detach(), 0.0)


def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int
) -> Tensor:
    """The nearest of the values `(level - zero_point) * scale`. Within their range the gradient passes."""
    require_tensor("fake_quantize_per_tensor_affine", input)
    scale, zero_point = (
        ef.as_tensor(each, dtype=ef.float32, device=input.device).reshape(()) for each in (scale, zero_point)
    )
    return _snapped(input, scale, zero_point, quant_min, quant_max)


def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """`fake_quantize_per_tensor_affine` with a scale and a zero point for each slice along `axis`."""
    name = "fake_quantize_per_channel_affine"
    require_tensor(name, input)
    axis = wrap_dim(name, axis, input.ndim)
    for parameter, each in (("scale", scale), ("zero_point", zero_point)):
        require_tensor(name, each, parameter)
        if each.shape != input.shape[axis : axis + 1]:
            raise RuntimeError(f"{name}: expected a {parameter} for each channel, got {tuple(each.shape)}")
    shape = (-1, *[1] * (input.ndim - axis - 1))
    return _snapped(input, scale.reshape(shape), zero_point.reshape(shape), quant_min, quant_max).to(
        input.dtype
    )


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" of runs along `axis`, given by their lengths or their bounds.

    Either has the dimensions of `data` before `axis`, and one more. `unsafe` skips the check of their values.
    """
    require_tensor("segment_reduce", data, "data")
    require_floating("segment_reduce", data.dtype)
    axis, given = wrap_dim("segment_reduce", axis, data.ndim), offsets if lengths is None else lengths
    if (
        reduce not in _SEGMENT_FOLDS
        or given is None
        or not given.ndim
        or given.shape[:-1] != data.shape[:axis]
    ):
        raise RuntimeError(
            f"segment_reduce: expected one of {', '.join(_SEGMENT_FOLDS)}, and lengths or offsets of shape "
            f"{(*data.shape[:axis], 'runs')}"
        )
    size, bounds = (
        data.shape[axis],
        given if lengths is None else ef.constant_pad_nd(given.cumsum(-1), (1, 0)),
    )
    counts = bounds.diff()
    misfit = bounds[..., -1] > size if lengths is None else bounds[..., -1] != size
    if not unsafe and (holds_anywhere(counts < 0) or holds_anywhere(misfit)):
        raise RuntimeError(
            f"segment_reduce: expected runs of 0 or more elements that fit the {size} there are"
        )
    trailing: Sequence[int] = [1] * (data.ndim - axis - 1)
    places = arange(size, device=data.device).expand(*data.shape[:axis], size)
    runs = ef.searchsorted(bounds.long(), places, right=True)  # the first and last gather what lies outside
    fold, empty = _SEGMENT_FOLDS[reduce]
    shape = (*data.shape[:axis], counts.shape[-1] + 2, *data.shape[axis + 1 :])
    start = data.new_full(shape, empty if initial is None else initial)
    folded = start.scatter_reduce(axis, runs.reshape(*runs.shape, *trailing).expand_as(data), data, fold)
    folded = folded.narrow(axis, 1, counts.shape[-1])
    if reduce != "mean":
        return folded.contiguous()
    return folded / (counts if initial is None else counts.clamp_min(1)).reshape(*counts.shape, *trailing)
