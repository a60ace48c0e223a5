"""How arrays lie in memory, and oneDNN's descriptors for that."""

from collections.abc import Iterable, Sequence
from ctypes import POINTER, byref, c_int
from typing import NamedTuple

from .api import Constant, DataType, Dims, Query
from .library import Owned, check, dnnl

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """A shape with strides in elements. Without strides, the primitive chooses the format."""

    shape: Shape
    strides: Shape | None = None
    dtype: DataType = DataType.f32

    def is_regular(self) -> bool:
        """Whether oneDNN can address it: no dimension is broadcast, reversed or overlaps another."""
        assert self.strides is not None
        extent = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1:
                if stride < extent:
                    return False
                extent = stride * size
        return True

    def describe(self) -> Owned:
        """A new memory descriptor."""
        head = (len(self.shape), Dims(*self.shape), self.dtype)
        if self.strides is None:
            return dnnl().create("memory_desc", "memory_desc_create_with_tag", *head, Constant.format_tag_any)
        return dnnl().create("memory_desc", "memory_desc_create_with_strides", *head, Dims(*self.strides))


# In place of an operand's layout: its bytes are in the primitive's own format, as a workspace's are.
OPAQUE = Layout(())


def dense(shape: Sequence[int], order: Iterable[int]) -> Layout:
    """A layout without gaps whose dimensions lie in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(list(order)):
        strides[dim] = step
        step *= shape[dim]
    return Layout(tuple(shape), tuple(strides))


def plain(shape: Sequence[int]) -> Layout:
    """Row-major."""
    return dense(shape, range(len(shape)))


def channels_last(shape: Sequence[int]) -> Layout:
    """NWC, NHWC or NDHWC."""
    return dense(shape, (0, *range(2, len(shape)), 1))


def strided(shape: Sequence[int], strides: Sequence[int]) -> Layout:
    """An array's layout. The stride of a dimension of size 1 is arbitrary, and is made harmless."""
    fixed, extent = list(strides), 1
    for dim in reversed(range(len(shape))):
        if shape[dim] == 1:
            fixed[dim] = extent
        extent = max(extent, fixed[dim] * shape[dim])
    return Layout(tuple(shape), tuple(fixed))


def format_of(descriptor: int) -> tuple[Shape, ...] | None:
    """A value that is equal for descriptors of the same bytes, or None for an opaque format."""
    query = dnnl().memory_desc_query

    def number(what: Query) -> int:
        result = c_int()
        check(query(descriptor, what, byref(result)), what.name)
        return result.value

    def dims(what: Query, count: int) -> Shape:
        result = POINTER(Dims)()
        check(query(descriptor, what, byref(result)), what.name)
        return tuple(result.contents[:count])

    if number(Query.query_format_kind) != Constant.blocked:
        return None
    rank, blocks = number(Query.query_ndims_s32), number(Query.query_inner_nblks_s32)
    return (
        dims(Query.query_padded_dims, rank),
        dims(Query.query_strides, rank),
        dims(Query.query_inner_blks, blocks),
        dims(Query.query_inner_idxs, blocks),
    )
