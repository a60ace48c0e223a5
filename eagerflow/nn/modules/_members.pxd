from eagerflow._core.machine cimport *
