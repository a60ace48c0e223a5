cimport cython
from eagerflow._core.launch cimport launch
from eagerflow._core.machine cimport *
from eagerflow._core.memory.exchange cimport share_array

@cython.locals(present=set)
cdef _for_numpy(data, set kinds, Py_ssize_t depth=*)
@cython.locals(kinds=set)
cdef _from_nested(data, dtype)
