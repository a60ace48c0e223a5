cimport cython
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.machine cimport *
from eagerflow._core.mode cimport Mode
from eagerflow._core.values.storage cimport Mirror, Storage
from eagerflow._core.values.tensor cimport TensorCore, history

cdef Py_ssize_t _LONGEST_KEY
cdef object _TRUE, _FALSE, _AGAIN, _RECORDED, _CUT_OFF, _CONSTANT, _KEYWORDS, _SIZE, _DTYPE
cdef tuple _CONSTANTS

@cython.locals(key=list)
cpdef list key_of(tuple arguments, dict keywords, list tensors, Mode mode)
@cython.locals(position=Py_ssize_t, tensor=TensorCore, storage=Storage)
cdef bint describe(value, list key, list tensors) except -1

@cython.final
cdef class Source:
    cdef readonly Py_ssize_t position, register
    cdef public bint last

@cython.final
cdef class Step:
    cdef Op op
    cdef list arguments
    cdef readonly list sources

@cython.final
cdef class Shortcut:
    cdef readonly list steps
    cdef object result

    @cython.locals(step=Step, arguments=list, source=Source)
    cpdef follow(self, list registers)
