cimport cython
from eagerflow._core.machine cimport *

cdef class Interpreter:
    cpdef process(self, call)
    cpdef recorded(self, node, results)
    cpdef launched(self, op, plan, arguments, reused, start)
    cpdef copied(self, name, backend, source, target, reason, start)

@cython.final
cdef class Mode:
    cdef public bint grad_enabled, inference, reuse, strict, non_blocking, initialises, subclasses_see
    cdef public object capture, forks, protects, default_device
    cdef public tuple interpreters, function_modes
    cdef readonly object autocast
    cdef readonly dict entered
    cdef readonly bint plain
    cdef readonly long long changes

    cpdef current(self, name)
    cpdef apply(self, dict changes)

cdef set _FLAGS
cdef bint _by_thread
cdef Mode _latest
cdef unsigned long long _latest_thread

@cython.locals(thread=cython.ulonglong, mode=Mode)
cpdef Mode current_mode()
