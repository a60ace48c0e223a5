cimport cython
from eagerflow._core.cache cimport Recent
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.memory.reuse cimport is_unseen
from eagerflow._core.mode cimport Mode
from eagerflow._core.tape cimport Leaf, Node, ViewNode
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Memory, Mirror, Storage, View, covers_storage, new_view, storage_of
from eagerflow._core.values.tensor cimport TensorCore, history, on_memory

cdef class ViewOp(Op):
    cdef readonly object geometry
    cdef Recent windows
    cdef bint fixed, mirrors

    @cython.final
    cdef tuple window(self, list key)
    @cython.locals(unseen=bint, input=TensorCore, base=TensorCore, memory=Memory, spec=Spec, offset=Py_ssize_t)
    cpdef run(self, list arguments, Mode mode)
