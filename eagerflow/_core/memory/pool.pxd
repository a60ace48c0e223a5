from eagerflow._core.machine cimport *
from eagerflow._core.values.spec cimport Spec

cpdef allocate(Spec spec)
