cimport cython
from eagerflow._core.values.spec cimport Spec

cdef object _orders

cdef class Node:
    cdef public Spec _spec
    cdef public tuple _edges
    cdef public double _order
    cdef public object _hooks, _decision, _origin

    cpdef _begin(self, Spec spec, tuple edges)

@cython.final
cdef class Leaf(Node):
    cdef public object _tensor

@cython.final
cdef class OpNode(Node):
    cdef public object _recipe, _saved
    cdef dict _ports

    cdef _keep(self, recipe, saved)

cdef class Port(Node):
    cdef object __weakref__
    cdef readonly object _index  # with no object of its own, Cython would not clear its weak references

@cython.final
cdef class ViewNode(Node):
    cdef public Spec _frame
    cdef public object _frame_start, _start, _label, _locate
