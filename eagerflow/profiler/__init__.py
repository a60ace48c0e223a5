"""Looking inside a program: its ops and their time, a model's layers, and the tape."""

from eagerflow.profiler._graph import graph
from eagerflow.profiler._profile import ProfilerActivity, profile, record_function
from eagerflow.profiler._summary import summary

__all__ = ["ProfilerActivity", "graph", "profile", "record_function", "summary"]
