cimport cython
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.op cimport KernelOp
from eagerflow._core.dispatch.plan cimport Recipe, Rule
from eagerflow._core.dispatch.writes cimport call_into, copy
from eagerflow._core.machine cimport *
from eagerflow._core.memory.reuse cimport call_lending, is_unseen
from eagerflow._core.mode cimport current_mode
from eagerflow._core.tape cimport Leaf, Node, OpNode, Port, ViewNode
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport contents_of
from eagerflow._core.values.tensor cimport TensorCore, history, on_memory, wrap

cdef KernelOp _ADD
cdef object _UNCHANGED
cdef Py_ssize_t _BRIEF_NODES, _BRIEF_BYTES

cdef class Pass:
    cdef public bint retain, create
    cdef public object targets
    cdef public set needed
    cdef public dict collected, pending, counts, endings
    cdef public list ready

    @cython.locals(pending=dict)
    cpdef send(self, Node edge, list box)
    cdef _send_through(self, view, list box)
    @cython.locals(node=Node, pending=dict, ready=list, needed=set, brief=int)
    cpdef run(self)
    @cython.locals(recipe=Recipe, rule=Rule, edges=tuple, needed=set, box=list, single=bint, arguments=tuple)
    cpdef _run_op(self, OpNode node)
    cdef _send_all(self, edges, gradients)
    @cython.locals(box=list)
    cpdef _run_other(self, Node node)

cdef bint _is_before(Node node, Node other) except -1
@cython.locals(at=Py_ssize_t, above=Node)
cpdef enqueue(list heap, Node node)
@cython.locals(at=Py_ssize_t, size=Py_ssize_t, below=Py_ssize_t, newest=Node, node=Node, child=Node, sibling=Node)
cdef Node _dequeue(list heap)
cpdef TensorCore conform(TensorCore gradient, Spec spec)
@cython.locals(spec=Spec, layout=Spec, found=Spec, gradient=TensorCore)
cpdef accumulate(TensorCore tensor, list box)
