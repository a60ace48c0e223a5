cimport cython
from eagerflow._core.cache cimport Recent
from eagerflow._core.machine cimport *

cdef Recent _specs, _contiguous_specs
cdef list _keepers
cdef Py_ssize_t _MOST_SPARES

@cython.final
cdef class Spec:
    cdef readonly tuple shape, strides, shown, byte_strides
    cdef readonly object dtype, device, numel, nbytes, span
    cdef readonly Py_ssize_t ndim, itemsize, reach
    cdef readonly bint contiguous, dense, overlapping, on_host
    cdef public bint is_number
    cdef Spec _plain
    cdef object _size, _numpy, _spare
    cdef bint _keeps

    cpdef Spec window(self, shape, strides)
    cpdef bint laid_out_as(self, Spec other) except -1
    cpdef numpy_type(self)
    cpdef new_array(self)
    @cython.locals(oldest=Spec)
    cpdef keep_spare(self, array)

@cython.locals(spec=Spec)
cpdef Spec _intern(shape, strides, shown, dtype, device)
@cython.locals(spec=Spec)
cpdef Spec contiguous_spec(shape, dtype, device=*)
cpdef bint same_layout(shape, first, second) except -1
@cython.locals(strides=list)
cpdef tuple strides_in_order(shape, order)
@cython.locals(spec=Spec, each=Spec, in_order=bint)
cpdef Spec broadcast_spec(name, operands, dtype)
@cython.locals(each=Spec, rank=int)
cdef _promoted_dtype(tuple operands)
