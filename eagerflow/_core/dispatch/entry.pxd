cimport cython
from eagerflow._core.cache cimport Recent
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.op cimport KernelOp
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.dispatch.shortcuts cimport Shortcut, key_of
from eagerflow._core.dispatch.writes cimport call_into
from eagerflow._core.machine cimport *
from eagerflow._core.memory.reuse cimport call_lending, end_loans, lend
from eagerflow._core.mode cimport Mode, current_mode
from eagerflow._core.values.tensor cimport TensorCore

cdef object _PLAIN, _NO_HANDLER, _CALLS_BEFORE_A_TRACE, _UNTRACEABLE

cpdef bint has_handler(value) except -1
cpdef bint is_overridden(tuple arguments, dict keywords, Mode mode) except -1

@cython.final
cdef class Entry:
    cdef readonly object body
    cdef public object known_as
    cdef readonly Op op
    cdef readonly Recent shortcuts
    cdef public bint asks_classes
    cdef bint lends
    cdef Py_ssize_t arity

    @cython.locals(tensors=list, key=list)
    cpdef call(self, tuple arguments, dict keywords)
    @cython.locals(lent=cython.ulong)
    cdef go(self, tuple arguments, Shortcut shortcut, list tensors, Py_ssize_t held)
    cdef run_body(self, tuple arguments, dict keywords)

cdef _enter(Entry entry, tuple arguments, dict keywords)
@cython.locals(plain=bint)
cdef _operate(Entry entry, bint reflected, known_as, own, other)
