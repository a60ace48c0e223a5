cimport cython
from eagerflow._core.mode cimport Mode

cdef class Op:
    cdef readonly str name
    cdef readonly object kind, inplace, autocast, composed
    cdef readonly bint repeats

    cpdef run(self, list arguments, Mode mode)

cdef class FunctionOp(Op):
    cdef readonly object function, writes
