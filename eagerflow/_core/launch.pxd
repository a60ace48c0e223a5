cimport cython
from eagerflow._core.machine cimport *
from eagerflow._core.values.spec cimport Spec, contiguous_spec

cdef int _REAL, _OPERAND, _INTEGER, _VOID, _VALUE, _WHOLE, _ONWARD, _THREADS
cdef object _silent, _BYTE, _LEAST_INTEGER, _GREATEST_INTEGER

@cython.final
cdef class Given:
    cdef readonly Py_ssize_t role, position

@cython.final
cdef class Scratch:
    cdef readonly object shared, each, workers

    cpdef size(self, threads)
    cdef allocate(self, threads)

@cython.locals(rank=Py_ssize_t, dim=Py_ssize_t, table=bytes)
cdef bytes _described(Spec spec)
@cython.locals(index=Py_ssize_t, table=bytes)
cdef bytes _listed(value, list kept)

@cython.final
cdef class Native:
    cdef readonly str name
    cdef readonly size_t function
    cdef readonly bytes kinds
    cdef readonly list template, kept
    cdef readonly object refuse
    cdef public Py_ssize_t room
    cdef public bint brief
    cdef bint settled
    cdef bytes unsettled
    cdef Words words

    cdef check_count(self, Py_ssize_t count)
    @cython.locals(template=list, kept=list, scratch=Scratch, kinds=bytes, unsettled=bytes, words=Words, index=Py_ssize_t, kind=int, given=Given, result=cython.longlong)
    cdef call(self, list values)

@cython.locals(native=Native)
cpdef launch(run, list values)
