cimport cython
from eagerflow._core.dispatch.op cimport KernelOp
from eagerflow._core.dispatch.plan cimport Plan
from eagerflow._core.launch cimport Native
from eagerflow._core.values.spec cimport Spec
from eagerflow._graph.steps cimport Step, count_uses, new_step

cdef dict _FINISHED

cpdef list optimized(list steps, list values, list live)
@cython.locals(step=Step, index=Py_ssize_t, slot=Py_ssize_t, needed=bint, kept=list)
cdef list _pruned(list steps, list uses)
@cython.locals(step=Step, index=Py_ssize_t, slot=Py_ssize_t, position=Py_ssize_t)
@cython.locals(readers=list, instead=list, result=list, chain=list)
cdef list _with_epilogues(list steps, list uses, list values)
@cython.locals(step=Step, last=Step, stage=int, following=int, chain=list)
cdef list _chain(Step product, list steps, list readers, list taken)
@cython.locals(made=Spec, other=Spec, arguments=tuple, position=Py_ssize_t)
cdef int _stage(Step step, Py_ssize_t slot, Step product) except -1
cdef bint _is_native(Plan plan) except -1
@cython.locals(step=Step, last=Step, norm=Step, stage=int, operands=list, numbers=list, before=list)
cdef list _fused(Step product, list chain, list values)
cdef tuple _operand(Step step, Py_ssize_t position)
cdef tuple _constant(constant)
@cython.locals(operand=tuple, signature=list, slots=list, offsets=list)
cdef Step _step_of(KernelOp op, list operands, Py_ssize_t first)
