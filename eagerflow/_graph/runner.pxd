cimport cython
from eagerflow._core.mode cimport Mode, current_mode
from eagerflow._graph.capture cimport Capture
from eagerflow._graph.passes cimport optimized
from eagerflow._graph.steps cimport hash_of_plans, is_slight, run_stepwise, structure

@cython.final
cdef class Runner:
    cdef readonly bint is_sealed
    cdef readonly double owed

    cpdef bint prepares(self, bint is_new) except -1
    cpdef run_by(self, program, list steps, list values, list sources, list live)
    cpdef run(self, list steps, list values, list sources, list live)
    @cython.locals(mode=Mode, capture=Capture)
    cpdef call(self, function, arguments, keywords)
