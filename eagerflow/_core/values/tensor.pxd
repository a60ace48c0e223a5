cimport cython
from eagerflow._core.machine cimport *
from eagerflow._core.memory.pool cimport allocate
from eagerflow._core.tape cimport Leaf, Node, ViewNode
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Memory, Mirror, Storage, new_storage, storage_of

cdef class TensorCore:
    cdef public Memory _ef_memory
    cdef public Node _ef_node, _ef_seen
    cdef public TensorCore _base, _grad
    cdef public Leaf _ef_leaf
    cdef public object _ef_saver, _ef_twin
    cdef public Py_ssize_t _ef_loans

    @cython.final
    cdef _ef_begin(self, Memory memory, Node node)

cdef object _PLAIN

@cython.locals(base=TensorCore, node=Node)
cpdef Node history(TensorCore tensor)
@cython.locals(tensor=TensorCore)
cpdef TensorCore on_memory(Memory memory, Node node=*, cls=*)
cpdef TensorCore wrap(array, Spec spec, Spec plain, Node node)
cpdef TensorCore uninitialised(Spec spec)
