"""Python's `multiprocessing`, and `spawn`. A tensor that is sent to another process shares its memory."""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403

from eagerflow.distributed._spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
)

__all__ = ["ProcessContext", "ProcessExitedException", "ProcessRaisedException", "spawn"]
__all__ += _standard.__all__
