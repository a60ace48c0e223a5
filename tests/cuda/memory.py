"""The double's device memory: host bytes behind addresses that the host cannot use."""

import bisect
import weakref

import numpy as np

# Device addresses are host addresses plus this, so that using one on the host cannot go unnoticed.
TAG = 0x7FFA << 48
GUARD = 64


class Violation(BaseException):
    """The backend did what would be wrong on a GPU. No `except Exception` hides it."""


class OutOfMemoryError(MemoryError):
    pass


class Heap:
    """Live allocations, and CuPy's memory pool."""

    def __init__(self):
        self.starts, self.blocks, self.used, self.limit = [], {}, 0, 1 << 31
        self.allowed = 0

    def allocate(self, nbytes):
        if self.used + nbytes > (self.allowed or self.limit):
            raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes.")
        # All NaN, so that reading what nobody wrote shows. The guards on both sides must stay so.
        block = np.frombuffer(memoryview(bytearray(b"\xff") * (nbytes + 2 * GUARD))[GUARD:], np.uint8)
        start = block.ctypes.data
        self.blocks[start] = weakref.ref(block, lambda _: self._free(start, nbytes)), nbytes
        bisect.insort(self.starts, start)
        self.used += nbytes
        return MemoryPointer(block, 0)

    def _free(self, start, nbytes):
        del self.blocks[start]
        self.starts.remove(start)
        self.used -= nbytes

    def find(self, pointer, nbytes=0):
        """The live allocation that holds these bytes, and their offset in it."""
        if pointer >> 48 != TAG >> 48:
            raise Violation(f"{pointer:#x} is not a device pointer")
        position = bisect.bisect_right(self.starts, pointer - TAG)
        if position:
            start = self.starts[position - 1]
            block, size = self.blocks[start]
            if pointer - TAG + nbytes <= start + size:
                return block(), pointer - TAG - start
        raise Violation(f"{nbytes} bytes at {pointer:#x} are freed, or run past their allocation")

    def check_guards(self, pointer):
        block, _ = self.find(pointer)
        whole = block.base.obj
        if whole[:GUARD] + whole[-GUARD:] != b"\xff" * 2 * GUARD:
            raise Violation(f"a kernel wrote outside the allocation at {pointer:#x}")

    def set_limit(self, size):
        self.allowed = size

    def get_limit(self):
        return self.allowed

    def used_bytes(self):
        return self.used

    total_bytes = used_bytes

    def free_all_blocks(self):
        pass


heap = Heap()


def view(pointer, shape, dtype, strides=None):
    """A NumPy array on live device memory, for the double's own kernels. `strides` count elements."""
    dtype, shape = np.dtype(dtype), tuple(shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    if strides is None:
        strides = [int(np.prod(shape[dim + 1 :])) for dim in range(len(shape))]
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    block, offset = heap.find(pointer, span * dtype.itemsize)
    return np.ndarray(shape, dtype, block, offset, [stride * dtype.itemsize for stride in strides])


class MemoryPointer:
    def __init__(self, block, offset):
        self.mem, self._offset, self.ptr = block, offset, TAG + block.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self._offset + offset)
