cimport cython
from eagerflow._core.dispatch.op cimport KernelOp
from eagerflow._core.dispatch.plan cimport Plan
from eagerflow._core.launch cimport launch
from eagerflow._core.machine cimport *
from eagerflow._core.memory.pool cimport allocate
from eagerflow._core.values.spec cimport Spec

cdef Py_ssize_t _MANY_STEPS, _BRIEF_BYTES

@cython.final
cdef class Step:
    cdef public KernelOp op
    cdef public Plan plan
    cdef public tuple slots, offsets
    cdef public Py_ssize_t first
    cdef public object fuses

@cython.locals(step=Step)
cpdef Step new_step(KernelOp op, Plan plan, tuple slots, tuple offsets, Py_ssize_t first)
@cython.locals(step=Step, key=list)
cpdef tuple structure(list steps, list live)
@cython.locals(step=Step, slot=Py_ssize_t, uses=list)
cpdef list count_uses(list steps, list live, Py_ssize_t size)
@cython.locals(step=Step)
cpdef bint is_slight(list steps) except -1
@cython.locals(step=Step, plans=list)
cpdef Py_ssize_t hash_of_plans(list steps) except? -1
cpdef window(buffer, Spec spec, Py_ssize_t offset)
@cython.locals(step=Step, plan=Plan, slots=tuple, offsets=tuple, given=list, uses=list, spec=Spec)
@cython.locals(slot=Py_ssize_t, offset=Py_ssize_t, position=Py_ssize_t)
cpdef run_stepwise(list steps, list values, list sources, list live)
