cimport cython
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.mode cimport Interpreter, Mode, current_mode

cdef object _COMPOSE

cpdef bind(Op op, list arguments)

@cython.final
cdef class Call:
    cdef readonly Op op
    cdef readonly list arguments
    cdef Mode mode
    cdef tuple stack
    cdef Py_ssize_t depth
    cdef dict stood_in

    @cython.locals(interpreter=Interpreter)
    cpdef proceed(self)
