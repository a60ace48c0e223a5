cimport cython
from eagerflow._core.machine cimport *

cdef int _REAL, _OPERAND, _INTEGER, _VOID
cdef object _silent

@cython.final
cdef class Given:
    cdef readonly Py_ssize_t position

@cython.final
cdef class Native:
    cdef readonly str name
    cdef readonly size_t function
    cdef readonly bytes kinds
    cdef readonly tuple template
    cdef readonly object refuse
    cdef public bint brief

    cdef check_count(self, Py_ssize_t count)
    @cython.locals(template=tuple, kinds=bytes, words=Words, index=Py_ssize_t, kind=int, given=Given, result=cython.longlong)
    cdef call(self, list values)

@cython.locals(native=Native)
cpdef launch(run, list values)
