"""Everything about a tensor but its values: shape, strides, dtype and device.

Specs are interned, so a call's signature is a tuple of them and hashes by identity. The table is
bounded: two equal specs are usually, but not always, the same object.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from eagerflow._core.cache import Recent
from eagerflow._core.machine import cclass, new_array, no_gc
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, device, type_of
from eagerflow._core.values.dtype import dtype

CACHE_SIZE = 1024
MAX_DIMS = 64
_MOST_ELEMENTS, _FARTHEST = 2**60, 2**62
Ints: TypeAlias = tuple[int, ...]
# The half-precision dtypes that any spec has had. While it is empty, no call need look for a half tensor.
USED_HALVES: set[dtype] = set()
_MOST_SPARES = 128
_keepers: list[Spec] = []  # those that may have a spare array


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __module__ = "eagerflow"
    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"{dtypes.package_name()}.Size({list(self)})"


@no_gc
@cclass
class Spec:
    """`strides` say where elements really are; `shown` are the strides that the user is told.

    The two differ only while a tensor rests in a layout that its producer liked. Both count elements.
    """

    __slots__ = (
        "_keeps", "_numpy", "_plain", "_size", "_spare", "byte_strides", "contiguous", "dense", "device",
        "dtype", "is_number", "itemsize", "nbytes", "ndim", "numel", "on_host", "overlapping", "reach",
        "shape", "shown", "span", "strides",
    )  # fmt: skip

    def __init__(self, shape: Ints, strides: Ints, shown: Ints, dtype: dtype, device: device) -> None:
        self.shape, self.strides, self.shown = tuple(shape), tuple(strides), tuple(shown)
        self.dtype, self.device, self.on_host, self.is_number = dtype, device, device is CPU, False
        self._plain: Spec | None = None
        self._size: Size | None = None
        self._numpy: Any = None
        self._spare: Any = None
        self._keeps = False
        self.ndim, self.itemsize = len(shape), dtype.itemsize
        if self.itemsize == 2 and dtype in dtypes.HALVES:
            USED_HALVES.add(dtype)
        count, empty, row_major, negative = 1, False, True, False
        for dim in range(self.ndim - 1, -1, -1):
            size = shape[dim]
            if size > 1:
                row_major, count = row_major and strides[dim] == count, count * size
            else:
                empty, negative = empty or size == 0, negative or size < 0
        if self.ndim > MAX_DIMS or negative or count >= _MOST_ELEMENTS:
            raise RuntimeError(
                f"cannot make a tensor of shape {self.shape}: it needs at most {MAX_DIMS} dimensions, "
                "no negative size and fewer than 2**60 elements"
            )
        self.numel = 0 if empty else count
        self.nbytes = self.numel * self.itemsize
        self.byte_strides = tuple([stride * self.itemsize for stride in strides])
        self.contiguous = self.dense = empty or row_major
        self.overlapping = False  # may be true of interleaved strides that never collide
        self.span = self.numel  # elements from the first to the last, gaps included
        if not self.contiguous:
            self.span, gaps = 1, False
            for stride, size in sorted([(stride, size) for size, stride in zip(shape, strides) if size > 1]):
                gaps, self.overlapping = gaps or stride > self.span, self.overlapping or stride < self.span
                self.span += stride * (size - 1)
            self.dense = not gaps and not self.overlapping
        self.reach = min(self.span * self.itemsize, _FARTHEST)  # the same in bytes

    @property
    def size(self) -> Size:
        if self._size is None:
            self._size = Size(self.shape)
        return self._size

    @property
    def plain(self) -> Spec:
        """This spec as the user sees it."""
        if self._plain is None and self.strides != self.shown:
            self._plain = self.window(self.shape, self.shown)
        return self._plain or self

    @property
    def ndarray(self) -> Any:
        """The device's `np.ndarray`."""
        return np.ndarray if self.on_host else type_of(self.device).window

    def numpy_type(self) -> Any:
        if self._numpy is None:
            self._numpy = self.dtype._numpy
        return self._numpy

    def new_array(self) -> Any:
        """An uninitialised NumPy array of a dense spec."""
        array, self._spare = self._spare, None
        return new_array(self.shape, self.numpy_type(), self.byte_strides) if array is None else array

    def keep_spare(self, array: Any) -> None:
        """Keep a small array that nobody else has, for `new_array`: making one is a fifth of a small call."""
        self._spare = array
        if not self._keeps:
            self._keeps = True
            _keepers.append(self)
            if len(_keepers) > _MOST_SPARES:
                oldest = _keepers.pop(0)
                oldest._spare, oldest._keeps = None, False

    @property
    def order(self) -> Ints:
        """The dimensions from the outermost in memory to the innermost."""
        return memory_order(self.shape, [self.strides])

    @property
    def expanded_dims(self) -> Ints:
        """The dimensions along which one element repeats."""
        return tuple([dim for dim, size in enumerate(self.shape) if size > 1 and not self.strides[dim]])

    def like(self, shape: Iterable[int] | None = None, dtype: dtype | None = None) -> Spec:
        """A contiguous spec on this device, by default with this shape and dtype."""
        return contiguous_spec(
            self.shape if shape is None else tuple(shape), dtype or self.dtype, self.device
        )

    def window(self, shape: Ints, strides: Ints) -> Spec:
        return _intern(shape, strides, strides, self.dtype, self.device)

    def compact(self, dtype: dtype | None = None) -> Spec:
        """A dense spec that keeps this one's order of dimensions, both the real and the shown."""
        if self.dense:
            return _intern(self.shape, self.strides, self.shown, dtype or self.dtype, self.device)
        strides = strides_in_order(self.shape, self.order)
        return _intern(self.shape, strides, strides, dtype or self.dtype, self.device)

    def on(self, device: device) -> Spec:
        return _intern(self.shape, self.strides, self.shown, self.dtype, device)

    def resting(self, strides: Ints) -> Spec:
        """The same tensor to the user, held in memory with other strides."""
        real = self.shown if same_layout(self.shape, strides, self.shown) else strides
        return _intern(self.shape, real, self.shown, self.dtype, self.device)

    def row_major(self) -> Spec:
        if self.contiguous and self.strides == self.shown:
            return self
        return self.resting(strides_in_order(self.shape, range(self.ndim)))

    def channels_last(self) -> Spec:
        return self.resting(strides_in_order(self.shape, (0, *range(2, self.ndim), 1)))

    def as_real(self) -> Spec:
        """The same memory, with each complex element as a last dimension of two real ones."""
        if not self.dtype.is_complex:
            return self
        strides = (*(2 * stride for stride in self.strides), 1)
        return _intern((*self.shape, 2), strides, strides, self.dtype.to_real(), self.device)

    def laid_out_as(self, other: Spec) -> bool:
        if self is other:
            return True
        return self.shape == other.shape and same_layout(self.shape, self.strides, other.strides)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype}, strides={self.strides})"


_specs, _contiguous_specs = Recent(4 * CACHE_SIZE), Recent(CACHE_SIZE)


def _intern(shape: Ints, strides: Ints, shown: Ints, dtype: dtype, device: device) -> Spec:
    key = shape, strides, None if shown is strides or shown == strides else shown, dtype, id(device)
    spec: Spec | None = _specs.get(key)
    if spec is None:
        spec = Spec(shape, strides, shown, dtype, device)
        _specs.put(key, spec)
    return spec


# How an op's declaration marks its parameters; see `op.py`.
Operand: TypeAlias = Spec
Layout: TypeAlias = Spec


def contiguous_spec(shape: Ints, dtype: dtype, device: device = CPU) -> Spec:
    key = shape, dtype, id(device)
    spec: Spec | None = _contiguous_specs.get(key)
    if spec is None:
        shape = tuple([int(size) for size in shape])
        strides = strides_in_order(shape, range(len(shape)))
        spec = _intern(shape, strides, strides, dtype, device)
        _contiguous_specs.put(key, spec)
    return spec


def _number_spec(dtype: dtype) -> Spec:
    spec = Spec((), (), (), dtype, CPU)
    spec.is_number = True
    return spec


NUMBER_SPECS: dict[type, Spec] = {
    kind: _number_spec(dtypes.as_dtype(kind)) for kind in (bool, int, float, complex)
}


def same_layout(shape: Ints, first: Ints, second: Ints) -> bool:
    return (
        first == second
        or 0 in shape
        or not [size for size, a, b in zip(shape, first, second) if size != 1 and a != b]
    )


def strides_in_order(shape: Ints, order: Sequence[int]) -> Ints:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def memory_order(shape: Ints, layouts: Sequence[Ints]) -> Ints:
    """Dimensions, outermost first. The first layout with an opinion on a pair of them decides."""

    def outside(dim: int, other: int) -> bool | None:
        for strides in layouts:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
                    return True
        return None

    order: list[int] = []
    for dim in reversed(range(len(shape))):
        place = 0
        order.insert(0, dim)
        for position, other in enumerate(order[1:], 1):
            verdict = outside(other, dim)
            if verdict:  # a swap, so that dimensions with no opinion keep their places
                order[place], order[position], place = other, dim, position
            elif verdict is not None:
                break
    return tuple(order)


def broadcast_strides(spec: Spec, shape: Ints) -> Ints:
    """The real strides with which `spec` is read when it is broadcast to `shape`."""
    added = len(shape) - spec.ndim
    kept = zip(spec.shape, spec.strides, shape[added:], strict=True)
    return (0,) * added + tuple(stride if size == wanted else 0 for size, stride, wanted in kept)


def broadcast_shape(name: str, *shapes: Sequence[int]) -> Ints:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise RuntimeError(
                    f"{name}: shapes {listed} do not broadcast: size {result[dim]} must match size {size} "
                    f"at dimension {dim}, or one of them must be 1"
                )
    return tuple(result)


def promoted_dtype(*operands: Spec) -> dtype:
    """Tensors with dimensions outrank 0-d ones, which outrank numbers, within one category of dtype."""
    return _promoted_dtype(operands)


def _promoted_dtype(operands: tuple[Spec, ...]) -> dtype:
    result = None
    for rank in range(2, -1, -1):
        found = None
        for each in operands:
            if (0 if each.is_number else 1 + (each.ndim > 0)) == rank and each.dtype is not found:
                found = each.dtype if found is None else dtypes.promote_types(found, each.dtype)
        if found is not None:
            if rank == 0 and found._inexact:
                default = dtypes.get_default_dtype()
                found = default.to_complex() if found.is_complex else default
            if result is not None and result.is_floating_point and found.is_complex:
                found = result.to_complex()
            if result is None or (found.is_complex and not result.is_complex):
                result = found
            elif found._category > result._category:
                result = dtypes.promote_types(result, found)
    assert result is not None
    return result


def broadcast_spec(name: str, operands: Sequence[Spec], dtype: dtype) -> Spec:
    """An elementwise result: it shows PyTorch's strides, and rests as its first resting operand does."""
    shape: Ints = ()
    where, in_order = CPU, True
    for each in operands:
        if each.ndim and each.shape != shape:
            shape = broadcast_shape(name, *[each.shape for each in operands]) if shape else each.shape
        where, in_order = each.device if where is CPU else where, in_order and each.plain.contiguous
    spec = contiguous_spec(shape, dtype, where)
    if not in_order:
        order = memory_order(shape, [broadcast_strides(each.plain, shape) for each in operands])
        spec = spec.window(shape, strides_in_order(shape, order))
    for each in operands:
        if each.shape == shape and each.strides != each.shown:
            return spec.resting(each.strides)
    return spec
