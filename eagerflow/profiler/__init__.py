"""Looking inside a program: its ops and their time, a model's layers, and the tape."""

from eagerflow.autograd.profiler import record_function
from eagerflow.profiler._graph import graph
from eagerflow.profiler._summary import summary
from eagerflow.profiler.profiler import (
    ProfilerAction,
    ProfilerActivity,
    kineto_available,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "ProfilerAction", "ProfilerActivity", "graph", "kineto_available", "profile", "record_function",
    "schedule", "summary", "supported_activities", "tensorboard_trace_handler",
]  # fmt: skip
