cimport cython
from eagerflow._core.dispatch.op cimport KernelOp, finish_recording, record, wrap_outputs
from eagerflow._core.dispatch.plan cimport Plan, Recipe
from eagerflow._core.machine cimport *
from eagerflow._core.mode cimport Mode
from eagerflow._core.tape cimport OpNode
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Memory, Pending, Storage, Ties, View, contents_of, new_storage, new_view
from eagerflow._core.values.storage cimport storage_of
from eagerflow._core.values.tensor cimport TensorCore, history, on_memory, wrap
from eagerflow._graph.steps cimport Step, new_step

cdef Py_ssize_t _MOST_STEPS, _MOST_ORPHANED
cdef int _CONSTANT_ROLE, _UNASKED, _ELSEWHERE, _MAY_RAISE, _SAFE
cdef dict _FLOWING
cdef object _LEAST_INTEGER, _GREATEST_INTEGER

@cython.locals(ties=Ties)
cdef bint _is_exposed(Storage storage) except -1

@cython.locals(tensor=TensorCore, memory=Memory, memories=list, arrays=list, layouts=list, plain=set)
cpdef gather(tuple tensors, Mode mode)
@cython.locals(storages=dict, tensors=list, layout=Spec, storage=Storage)
cpdef tuple tensors_of(list values, dict layouts, list results)

@cython.final
cdef class Graph:
    cdef readonly object runner
    cdef readonly list steps, values, sources
    cdef readonly bint closed
    cdef dict inputs
    cdef Py_ssize_t unchecked

    cdef add(self, value, source)
    @cython.locals(pending=Pending)
    cpdef Pending promise(self)
    @cython.locals(pending=Pending, found=Spec)
    cdef slot_of(self, Storage storage, Spec layout)
    @cython.locals(storage=Storage, orphaned=Py_ssize_t)
    cdef bint is_full(self) except -1
    @cython.locals(step=Step, pending=Pending, slot=Py_ssize_t, promised=list, unreferenced=Py_ssize_t)
    cdef list referenced(self, list sources, list steps)
    @cython.locals(pending=Pending, steps=list, values=list, sources=list, promised=list, live=list, other=Graph)
    cpdef finish(self)
    @cython.locals(pending=Pending)
    cdef deliver(self, list promised, list values)
    cpdef abandon(self)

@cython.final
cdef class Capture:
    cdef readonly object runner
    cdef readonly Graph graph
    cdef readonly bint is_sealed
    cdef Py_ssize_t least_bytes

    @cython.locals(graph=Graph)
    cpdef Graph current(self)
    cpdef finish(self)
    @cython.locals(tensor=TensorCore)
    cdef bint is_trifling(self, KernelOp op, list arguments) except -1
    cdef bint is_allowed(self, Mode mode) except -1
    @cython.locals(tensor=TensorCore, memory=Memory, storage=Storage)
    cdef bint takes(self, KernelOp op, Plan plan, list arguments) except -1
    @cython.locals(tensor=TensorCore, memory=Memory, storage=Storage, graph=Graph, layout=Spec)
    @cython.locals(count=Py_ssize_t, last=Py_ssize_t, position=Py_ssize_t, first=Py_ssize_t, _=Py_ssize_t)
    @cython.locals(slots=list, offsets=list, promised=list)
    cdef list note(self, KernelOp op, Plan plan, list arguments)
    @cython.locals(signature=list, edges=tuple, plan=Plan, recipe=Recipe, node=OpNode, promised=list, results=list)
    cpdef defer(self, KernelOp op, list arguments, Mode mode)
    @cython.locals(pending=Pending)
    cdef bint is_private(self, Storage storage) except -1
    @cython.locals(storage=Storage, plan=Plan, arguments=list, signature=list)
    cpdef bint can_rewrite(self, KernelOp op, Memory memory, list operands, Mode mode) except -1
    cpdef rewrite(self, KernelOp op, Plan plan, list operands, Storage storage)
    cpdef bint makes_plain(self, Storage storage) except -1
