cimport cython
from eagerflow._core.launch cimport launch
from eagerflow._core.machine cimport *
from eagerflow._core.values.spec cimport Spec

cdef Py_ssize_t _SMALL

@cython.final
cdef class Ties:
    cdef public bint foreign, pinned, moves
    cdef public Py_ssize_t exports
    cdef public object grown, branches, mapping, members
    cdef public Storage block
    cdef public dict derived

    cdef Ties _begin(self)

@cython.final
cdef class Pending:
    cdef object __weakref__
    cdef public object graph, slot, array

cdef class Memory:
    cdef public Spec spec
    cdef public Py_ssize_t offset

@cython.final
cdef class Storage(Memory):
    cdef object __weakref__
    cdef public object array, forget
    cdef public Spec layout
    cdef public Ties ties
    cdef public set saved
    cdef public Py_ssize_t version, saved_from, saved_to
    cdef public bint awaited

    @cython.locals(pending=Pending)
    cpdef settle(self)
    cdef _begin(self, array, Spec layout, Spec spec)
    cpdef Ties tie(self)
    cpdef list relatives(self)

cdef class View(Memory):
    cdef public Storage storage

    @cython.locals(spec=Spec, storage=Storage, start=Py_ssize_t, room=Py_ssize_t)
    cpdef window(self)

@cython.final
cdef class Mirror(View):
    pass

@cython.locals(storage=Storage)
cpdef Storage new_storage(array, Spec layout, Spec spec)
@cython.locals(view=View)
cpdef View new_view(Memory like, Storage storage, Spec spec, Py_ssize_t offset)
@cython.locals(view=View)
cpdef Storage storage_of(Memory memory)
@cython.locals(storage=Storage, view=View)
cpdef tuple contents_of(Memory memory)
@cython.locals(storage=Storage)
cpdef Spec layout_of(Memory memory)
cpdef bint covers_storage(Memory memory) except -1
