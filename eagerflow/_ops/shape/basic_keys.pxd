cimport cython
from eagerflow._core.cache cimport Recent
from eagerflow._core.dispatch.bind cimport bind
from eagerflow._core.dispatch.entry cimport Entry
from eagerflow._core.dispatch.views cimport ViewOp
from eagerflow._core.dispatch.writes cimport assign
from eagerflow._core.machine cimport *
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.tensor cimport TensorCore

cdef ViewOp _SELECT, _SLICE
cdef Recent _specs

cdef Spec _with_dims(list key)
cpdef tuple _selected(Spec frame, Py_ssize_t dim, index)
@cython.locals(sizes=tuple, steps=tuple, spare=Py_ssize_t, dim=Py_ssize_t, dims=list)
@cython.locals(start=Py_ssize_t, count=Py_ssize_t, step=Py_ssize_t)
cpdef tuple _sliced(Spec frame, tuple key)
cpdef selected(input, dim, index)
cpdef sliced(input, key)
cdef bint _is_basic(part) except -1
cdef bint _is_bound(value) noexcept
@cython.locals(parts=tuple)
cdef _basic_view(input, key)
cdef _call(Entry entry, tuple arguments)
@cython.locals(tensor=TensorCore)
cdef bint _fits_as_it_is(value, TensorCore view) except -1
