cimport cython

@cython.final
cdef class Recent:
    cdef dict young, old
    cdef Py_ssize_t size

    cpdef get(self, key)
    cpdef put(self, key, value)
