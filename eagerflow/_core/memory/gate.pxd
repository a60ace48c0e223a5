cimport cython
from eagerflow._core.launch cimport launch
from eagerflow._core.machine cimport *
from eagerflow._core.mode cimport Mode, current_mode
from eagerflow._core.tape cimport Node
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Memory, Mirror, Storage, View, storage_of
from eagerflow._core.values.tensor cimport TensorCore, on_memory

cdef Py_ssize_t _EVERYTHING

cpdef TensorCore save(TensorCore tensor, saver, Node node)
@cython.locals(start=Py_ssize_t, end=Py_ssize_t, listed=set)
cpdef attach(TensorCore alias, Memory memory)
@cython.locals(each=Storage)
cpdef forget_derived(Storage storage)
cpdef check_writable(name, Memory memory)
@cython.locals(start=Py_ssize_t, each=Storage)
cpdef bint admit_write(Memory memory, writer, own=*) except -1
cpdef finish_write(Memory memory, array, Spec spec)
