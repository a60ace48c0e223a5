"""Making sparse tensors from their indices and values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from typing import Any

from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor, uninitialised
from eagerflow._ops.arguments import as_ints, holds_anywhere, require_tensor
from eagerflow._ops.create.filled import arange, zeros
from eagerflow._ops.create.from_data import as_tensor
from eagerflow._ops.shape.joins import repeat_interleave, stack
from eagerflow.sparse._entries import arranged, assembled
from eagerflow.sparse._pattern import BLOCKED, BY_ROWS, COO, CSC, CSR, TRANSPOSE_OF, Pattern, ordered, private
from eagerflow.sparse._tensor import is_sparse, rule


class check_sparse_tensor_invariants(ContextDecorator):
    """Whether constructors insist on sorted, distinct indices where the layout promises them.

    Use it as a context or a decorator, or call `enable()`. That indices lie in range is always checked.
    """

    _enabled = False

    def __init__(self, enable: bool = True) -> None:
        self._wanted, self._before = enable, list[bool]()

    @staticmethod
    def is_enabled() -> bool:
        return check_sparse_tensor_invariants._enabled

    @staticmethod
    def enable() -> None:
        check_sparse_tensor_invariants._enabled = True

    @staticmethod
    def disable() -> None:
        check_sparse_tensor_invariants._enabled = False

    def __enter__(self) -> None:
        self._before.append(self.is_enabled())
        check_sparse_tensor_invariants._enabled = self._wanted

    def __exit__(self, *exception: object) -> None:
        check_sparse_tensor_invariants._enabled = self._before.pop()


def _dense(name: str, data: Any, dtype: Any, device: Any) -> Tensor:
    if is_sparse(data):
        raise TypeError(f"{name}: expected dense indices and values, got a tensor of {data.layout}")
    return as_tensor(data, dtype, device)


def _as_indices(name: str, data: Any, device: Any) -> Tensor:
    indices = _dense(name, data, None, device)
    if indices.dtype.is_complex or (
        indices.dtype.is_floating_point and holds_anywhere(~(indices.frac() == 0) | (indices.abs() > 2**62))
    ):
        raise RuntimeError(f"{name}: expected whole numbers as indices, got others, of {indices.dtype}")
    return indices if indices.dtype is dtypes.int32 else indices.long()


def _pattern_on(key: Any, indices: Sequence[Tensor], make: Callable[[], Pattern]) -> Pattern:
    """The same pattern until its indices are written, so that new values on old indices sort nothing."""
    storages = [each._ef_memory.storage for each in indices]
    if local.mode.interpreters:
        return make()
    forms = [each.tie().derived for each in storages]  # the gate replaces these after each write
    key = (
        key,
        *((id(own), each._ef_memory.spec, each._ef_memory.offset) for own, each in zip(storages, indices)),
    )
    found: list[Any] = [each.get(Pattern) for each in forms]
    is_known = found[0] is not None and found[0][0] == key and found[-1] is found[0]
    if is_known and any(each.exported or each.pinned for each in storages):  # others write these unseen
        is_known = all(kept.equal(given.to(kept.dtype)) for kept, given in zip(found[0][1].indices, indices))
    if not is_known:
        found[0] = key, make()
        for each in forms:
            each[Pattern] = found[0]
    return found[0][1]


def from_indices(
    name: str,
    layout: Layout,
    indices: Sequence[Any],
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
    pin_memory: bool = False,
) -> Tensor:
    if layout is not COO and layout not in TRANSPOSE_OF:
        raise RuntimeError(f"{name}: expected a compressed layout, such as sparse_csr, got {layout}")
    values = _dense(name, values, dtype, device)
    values = values.pin_memory() if pin_memory else values
    indices = [_as_indices(name, each, values.device) for each in indices]
    if layout is COO:
        values = values.unsqueeze(0) if not values.ndim else values
        block, depth, stored = (), len(indices[0]) if indices[0].ndim else 0, indices[0].shape[1:]
        fits = indices[0].ndim == 2
    else:
        lead = indices[1].ndim
        block, depth = tuple(values.shape[lead : lead + 2]) if layout in BLOCKED else (), lead + 1
        stored = (*indices[1].shape, *block)
        fits = indices[0].ndim == lead > 0 and len(block) == 2 * (layout in BLOCKED)
    if not fits or values.shape[: len(stored)] != stored:
        wanted = "(dimensions, n)" if layout is COO else "(*batch, lines + 1) and (*batch, n)"
        unit = "blocks" if layout in BLOCKED else "values"
        raise RuntimeError(
            f"{name}: expected indices of shape {wanted} and n {unit}, "
            f"got indices of {' and '.join(str(tuple(each.shape)) for each in indices)} and values of "
            f"{tuple(values.shape)}"
        )
    dense = values.shape[len(stored) :]
    shape = (*_least_shape(layout, indices, block), *dense) if size is None else as_ints(name, size)
    if len(shape) < depth or shape[depth:] != dense or min(shape, default=0) < 0:
        raise RuntimeError(
            f"{name}: expected a size of {depth} sparse dimensions and then {tuple(dense)}, got {shape}"
        )
    values._ef_memory.spec.like(shape)  # refuses a size whose places would overflow
    strictly = check_sparse_tensor_invariants.is_enabled() if check_invariants is None else check_invariants
    coalesced = layout is COO and (stored[0] < 2 if is_coalesced is None else bool(is_coalesced))

    def make() -> Pattern:
        own = [private(each.long() if layout is COO else each) for each in indices]
        return Pattern(layout, shape[:depth], own, block, coalesced).checked(name, strictly)

    pattern = _pattern_on((layout, shape[:depth], block, coalesced, strictly), indices, make)
    entries = values.flatten(0, len(stored) - 1)
    return (
        assembled(pattern, entries.detach()).requires_grad_()
        if requires_grad
        else assembled(pattern, entries)
    )


def _least_shape(layout: Layout, indices: Sequence[Tensor], block: Ints) -> Ints:
    if layout is COO:
        reach = indices[0].amax(1).tolist() if indices[0].numel() else [-1] * len(indices[0])
        return tuple(max(each + 1, 0) for each in reach)
    starts, others = indices
    grid = max(starts.shape[-1] - 1, 0), max(int(others.max()) + 1, 0) if others.numel() else 0
    sides = zip(grid if layout in BY_ROWS else grid[::-1], block or (1, 1))
    return (*starts.shape[:-1], *(count * side for count, side in sides))


def without_entries(spec: Spec, layout: Layout, depth: int | None = None, block: Ints = ()) -> Tensor:
    """Zeros, of which the first `depth` dimensions are not dense."""
    depth = spec.ndim if depth is None else depth
    if layout is not COO and (depth < 2 or (layout in BLOCKED and not block)):
        raise RuntimeError(
            f"cannot make a tensor of {layout} and shape {spec.shape}: it needs two dimensions, and a block "
            "layout the size of its blocks; use sparse_compressed_tensor"
        )
    nowhere = uninitialised(spec.like((depth, 0), dtypes.int64))
    entries = uninitialised(spec.like((0, *spec.shape[depth:])))
    if layout is COO:
        return assembled(ordered(spec.shape[:depth], nowhere), entries)
    *batch, height, width = spec.shape[:depth]
    lines = height // (block or (1, 1))[0] if layout in BY_ROWS else width // (block or (1, 1))[1]
    indices = [nowhere.new_zeros(*batch, lines + 1), nowhere.new_zeros(*batch, 0)]
    return assembled(Pattern(layout, spec.shape[:depth], indices, block), entries)


def spdiags(diagonals: Tensor, offsets: Tensor, shape: Sequence[int], layout: Layout | None = None) -> Tensor:
    """A matrix with `diagonals[i][column]` at `(column - offsets[i], column)`, wherever that lies in it."""
    require_tensor("spdiags", diagonals, "diagonals")
    require_tensor("spdiags", offsets, "offsets")
    diagonals = diagonals.unsqueeze(0) if diagonals.ndim == 1 else diagonals
    offsets, shape = offsets.unsqueeze(0) if not offsets.ndim else offsets, as_ints("spdiags", shape)
    if diagonals.ndim != 2 or offsets.shape != diagonals.shape[:1] or offsets.dtype is not dtypes.int64:
        raise RuntimeError(
            f"spdiags: expected a matrix of diagonals and an int64 offset for each, got shapes "
            f"{tuple(diagonals.shape)} and {tuple(offsets.shape)} of {offsets.dtype}"
        )
    if len(shape) != 2 or min(shape) < 0 or layout not in (None, COO, CSR, CSC):
        raise RuntimeError(f"spdiags: expected two sizes and COO, CSR or CSC, got {shape} and {layout}")
    if len(offsets.unique()) < len(offsets):
        raise RuntimeError("spdiags: the offsets contain duplicate values; add those diagonals up first")
    diagonals._ef_memory.spec.like(shape)
    offsets = offsets.clamp(-shape[0], shape[1])
    firsts = offsets.clamp_min(0)
    lengths = ((offsets + shape[0]).clamp_max(min(shape[1], diagonals.shape[1])) - firsts).clamp_min(0)
    owners, columns = ranges(firsts, lengths)
    pattern = Pattern(COO, shape, [stack([columns - offsets[owners], columns])])
    return arranged(pattern, diagonals[owners, columns], layout or COO)


def ranges(firsts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Ranges of integers one after another: which range each is from, and the integers."""
    owners = repeat_interleave(lengths)
    shifts = firsts - (lengths.cumsum(0) - lengths)
    return owners, arange(len(owners), device=firsts.device) + shifts[owners]


class _SparseType(type):
    """A legacy type such as `sparse.FloatTensor`. It takes `(indices, values[, size])`, or sizes."""

    dtype: dtypes.dtype

    def __call__(cls, *arguments: Any, device: Any = None) -> Tensor:
        return _constructed(f"sparse.{cls.__name__}", None, cls.dtype, arguments, device)

    def __instancecheck__(cls, value: Any) -> bool:
        return is_sparse(value) and value.is_sparse and value.dtype is cls.dtype and value.is_cpu


def _constructed(name: str, model: Tensor | None, dtype: Any, arguments: Any, device: Any) -> Tensor:
    device = model.device if device is None and model is not None else device
    if len(arguments) in (2, 3) and isinstance(
        arguments[0], Tensor
    ):  # as in PyTorch, values keep their dtype
        return from_indices(name, COO, arguments[:1], *arguments[1:], device=device)
    empty = zeros(0, dtype=dtype, device=device)._ef_memory.spec
    return without_entries(empty.like(as_ints(name, arguments or 0)), COO)


@rule("new")
def _(input: Tensor, *arguments: Any, device: Any = None) -> Tensor:
    return _constructed("new", input, input.dtype, arguments, device)


@functools.cache
def legacy_type(dtype: dtypes.dtype) -> type:
    members = {
        "__module__": "eagerflow.sparse",
        "dtype": dtype,
        "layout": COO,
        "__doc__": _SparseType.__doc__,
    }
    return _SparseType(f"{dtype._legacy}Tensor", (), members | {"is_sparse": True, "is_cuda": False})
