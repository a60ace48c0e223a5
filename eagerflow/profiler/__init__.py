"""Which ops ran, on which backend, for how long, and what each did with memory."""

from eagerflow.profiler._profile import ProfilerActivity, profile, record_function

__all__ = ["ProfilerActivity", "profile", "record_function"]
