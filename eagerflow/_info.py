"""What `python -m eagerflow info` prints."""

from __future__ import annotations

import os
import platform

import numpy as np

import eagerflow
from eagerflow._backends.native import library as native
from eagerflow._backends.onednn.library import why_absent
from eagerflow._core.dispatch.backends import BACKENDS
from eagerflow._core.loader import WHY_UNCOMPILED, build_failure
from eagerflow._core.memory.counts import CAN_REUSE

_PREFIXES = ("EAGERFLOW_", "OMP_", "ONEDNN_")


def describe(stand_ins: dict[str, str]) -> str:
    """Versions, backends, instruction set, threads and settings, one a line."""
    onednn = eagerflow.backends.onednn.version()
    usable = {backend.name: backend.enabled and backend.available() for backend in BACKENDS}
    usable["onednn"] &= onednn is not None  # it is loaded only by a planner that wants it
    settings = [
        f"{name}={'(hidden)' if name.endswith('SECRET') else value}"  # this text goes into bug reports
        for name, value in os.environ.items()
        if name.startswith(_PREFIXES)
    ]
    why_not_native = build_failure(native.PATH) or "their library does not load"
    facts = {
        "eagerflow": eagerflow.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "oneDNN": f"not found, and not needed ({why_absent()})"
        if onednn is None
        else ".".join(map(str, onednn)),
        "Backends": ", ".join(name for name in usable if usable[name]),
        "Unavailable": ", ".join(name for name in usable if not usable[name]) or "none",
        "Instruction set": native.isa() or f"unknown (no native kernels: {why_not_native})",
        "Threads": f"{eagerflow.get_num_threads()} (the machine has {os.cpu_count()} cores)",
        "CUDA devices": eagerflow.cuda.device_count(),
        "Compiled core": "yes" if WHY_UNCOMPILED is None else f"no: {WHY_UNCOMPILED}",
        "Automatic reuse": "on" if CAN_REUSE else "off (this Python's reference counts do not allow it)",
        **stand_ins,
        "Environment": " ".join(sorted(settings)) or "no EAGERFLOW_, OMP_ or ONEDNN_ variables",
    }
    return "\n".join(f"{name + ':':17}{value}" for name, value in facts.items())
