cimport cython
from eagerflow._core.machine cimport *
from eagerflow._core.values.spec cimport Spec

cdef Py_ssize_t _ALIGNMENT, _PAGE, _REVIEW_ALLOCATIONS

@cython.final
cdef class _Segment:
    cdef readonly object memory
    cdef readonly Py_ssize_t address, start, end
    cdef readonly bytearray used_pages

    @cython.locals(first=Py_ssize_t, last=Py_ssize_t)
    cdef Py_ssize_t use(self, Py_ssize_t start, Py_ssize_t end) except -1

@cython.final
cdef class _Pool:
    cdef public object lock, limit, returned, reviewed_at
    cdef dict leases, free_by_start, free_by_end
    cdef list free_by_size
    cdef public Py_ssize_t allocated, resident, peak, recent_peak, allocations

    @cython.locals(segment=_Segment, start=Py_ssize_t, end=Py_ssize_t, free_end=Py_ssize_t)
    @cython.locals(position=Py_ssize_t)
    cdef _lease(self, Spec spec)
    cdef _array(self, Spec spec, _Segment segment, Py_ssize_t start, Py_ssize_t end)
    cdef _list(self, Py_ssize_t start, Py_ssize_t end, _Segment segment)
    @cython.locals(end=Py_ssize_t)
    cdef tuple _unlist(self, Py_ssize_t start)
    @cython.locals(start=Py_ssize_t, end=Py_ssize_t)
    cdef _collect(self)

cpdef allocate(Spec spec)
