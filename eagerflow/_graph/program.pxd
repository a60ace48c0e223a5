cimport cython
from eagerflow._core.machine cimport *
from eagerflow._core.memory.pool cimport allocate
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Storage
from eagerflow._graph.steps cimport window

@cython.locals(bases=list, slot=Py_ssize_t, base=Py_ssize_t, offset=Py_ssize_t, numbers=list, reals=list)
@cython.locals(order=list, bits=tuple, weights=list, at=Py_ssize_t)
cdef tuple _bases(program, arena, list values, list sources)
