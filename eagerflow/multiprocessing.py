"""Python's `multiprocessing`. A tensor that is sent to another process arrives as a copy."""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403

__all__ = list(_standard.__all__)
