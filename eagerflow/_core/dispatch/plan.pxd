cimport cython
from eagerflow._core.dispatch.backends cimport device_among
from eagerflow._core.values.spec cimport Spec

cdef int _CONSTANT

@cython.final
cdef class Rule:
    cdef readonly object function, op, served
    cdef readonly tuple slots

@cython.final
cdef class Recipe:
    cdef readonly str name
    cdef readonly list template, inputs, outputs, rules
    cdef readonly tuple wanted, ports
    cdef readonly bint saves_tensors

@cython.final
cdef class Plan:
    cdef readonly tuple arguments, outputs, further, reusable, held, ports
    cdef readonly Spec spec, plain
    cdef readonly object run, backend
    cdef readonly bint single, differentiable
    cdef public int waits
    cdef dict recipes
    cdef Recipe latest

    @cython.locals(recipe=Recipe, position=Py_ssize_t)
    cpdef Recipe recipe(self, op, tuple edges)

cdef bint _can_hold(Spec given, Spec output) except -1
cdef bint _interchangeable(Spec first, Spec second) except -1
