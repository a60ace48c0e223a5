cimport cython
from eagerflow._core.values.spec cimport Spec, broadcast_spec

@cython.final
cdef class Pointwise:
    cdef object name, refused
    cdef list is_mask
    cdef bint to_bool, to_float, to_real

    cdef computing_dtype(self, operands)

cdef Spec _prepared(Spec operand, dtype, Spec output)
