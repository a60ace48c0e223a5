cimport cython
from eagerflow._core.machine cimport *
from eagerflow._core.values.storage cimport Memory, Storage, covers_storage, storage_of
from eagerflow._core.values.tensor cimport TensorCore

cdef bint _trusted
cdef Py_ssize_t _more_by_position, _more_by_name

@cython.locals(memory=Memory, storage=Storage)
cpdef bint owns_memory(TensorCore tensor) except -1
@cython.locals(tensor=TensorCore)
cpdef bint is_unseen(list arguments, Py_ssize_t position) except -1
@cython.locals(tensor=TensorCore, position=Py_ssize_t, lent=cython.ulong)
cpdef unsigned long lend(tuple arguments, Py_ssize_t loans, Py_ssize_t known) except? 0
@cython.locals(tensor=TensorCore, position=Py_ssize_t)
cpdef end_loans(tuple arguments, unsigned long lent)
@cython.locals(lent=cython.ulong, lent_by_name=cython.ulong, named=tuple)
cpdef call_lending(function, tuple arguments, dict keywords)
cdef _call(function, tuple arguments, dict keywords)
