cimport cython
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.entry cimport Entry
from eagerflow._core.dispatch.views cimport ViewOp
from eagerflow._core.dispatch.writes cimport assign
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.tensor cimport TensorCore

cdef ViewOp _SELECT, _SLICE

@cython.locals(shape=tuple, strides=tuple)
cpdef tuple _selected(Spec frame, Py_ssize_t dim, index)
@cython.locals(sizes=tuple, steps=tuple, spare=Py_ssize_t, dim=Py_ssize_t, shape=list, strides=list)
cpdef tuple _sliced(Spec frame, tuple key)
cpdef selected(input, dim, index)
cpdef sliced(input, key)
cdef bint _is_basic(part) except -1
cdef bint _is_bound(value) noexcept
@cython.locals(parts=tuple)
cdef _basic_view(input, key)
@cython.locals(tensor=TensorCore)
cdef bint _fits_as_it_is(value, TensorCore view) except -1
