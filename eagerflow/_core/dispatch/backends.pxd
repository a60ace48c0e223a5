cimport cython
from eagerflow._core.launch cimport Native, launch
from eagerflow._core.values.spec cimport Spec

cdef list _specs_among(arguments)
@cython.locals(spec=Spec)
cpdef device_among(arguments)
@cython.locals(spec=Spec, native=Native)
cpdef choose(name, arguments, fast=*)
@cython.locals(spec=Spec, empty=bint)
cpdef _ask(device_type, name, arguments, bint fast, without=*)
