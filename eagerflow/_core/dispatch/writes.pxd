cimport cython
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.op cimport KernelOp, finish_recording, record
from eagerflow._core.dispatch.plan cimport Plan, Recipe
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.launch cimport launch
from eagerflow._core.memory.gate cimport admit_write, check_writable, finish_write
from eagerflow._core.mode cimport Interpreter, Mode
from eagerflow._core.tape cimport Leaf, Node, OpNode
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Memory, Mirror, Storage, contents_of, storage_of
from eagerflow._core.values.tensor cimport TensorCore, history, on_memory

cdef KernelOp _COPY
cdef dict _assignments

cdef class WriteOp(Op):
    cdef readonly KernelOp op
    cdef readonly str label

    @cython.locals(target=TensorCore, base=TensorCore, operand=TensorCore, position=Py_ssize_t)
    @cython.locals(operands=list, values=list, signature=list, edges=tuple, layout=Spec, plan=Plan, storage=Storage)
    @cython.locals(node=OpNode, made_by=Node, recording=bint, later=bint, moved=bint, interpreter=Interpreter)
    cpdef run(self, list arguments, Mode mode)

cpdef copy(input, Spec layout)
cpdef assign(target, value, name=*)
cpdef call_into(KernelOp op, target, list arguments)
@cython.locals(base=TensorCore)
cdef TensorCore _base_to_write(name, TensorCore target, Mode mode)
cdef bint _overlaps(Memory memory, Memory other) except -1
