from eagerflow._core.mode cimport current_mode
