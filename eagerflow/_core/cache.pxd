cimport cython
from eagerflow._core.machine cimport *

@cython.final
cdef class Recent:
    cdef dict young, old
    cdef list front
    cdef Py_ssize_t size

    cpdef get(self, key)
    cpdef put(self, key, value)
    @cython.locals(slot=Py_ssize_t, position=Py_ssize_t, key=tuple, front=list)
    cpdef find(self, list parts)
