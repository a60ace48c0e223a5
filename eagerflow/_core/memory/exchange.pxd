cimport cython
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.launch cimport launch
from eagerflow._core.machine cimport *
from eagerflow._core.memory.gate cimport admit_write, forget_derived
from eagerflow._core.mode cimport current_mode
from eagerflow._core.values.spec cimport Spec, contiguous_spec
from eagerflow._core.values.storage cimport Mirror, Storage, Ties, contents_of, new_storage, storage_of
from eagerflow._core.values.tensor cimport TensorCore, history, on_memory, uninitialised, wrap

cdef dict _BY_NUMPY
cdef Op _EXPORT, _READ, _SHARE, _COPY

@cython.final
cdef class _Export:
    cdef Ties ties
    cdef tuple kept

    cdef begin(self, array, Storage storage)

@cython.locals(storage=Storage, holder=_Export)
cpdef _export(TensorCore tensor, writer)
cpdef export(tensor, writer)
cdef _numpy(TensorCore tensor)
@cython.locals(spec=Spec)
cpdef _read(TensorCore tensor)
cpdef peek(tensor)
@cython.locals(spec=Spec)
cpdef item(TensorCore input)
@cython.locals(spec=Spec, storage=Storage)
cpdef _share(array)
cpdef share_array(array)
cdef bint _is_array_of(array, Spec spec) except -1
@cython.locals(spec=Spec, tensor=TensorCore)
cpdef _copied(array, dtype, bint ours)
