"""Which planners' kernels and which C entry points have run."""

import dataclasses
import functools
import re
from collections import defaultdict

from eagerflow._backends.native import library
from eagerflow._backends.onednn.backend import _has_bfloat16
from eagerflow._backends.onednn.library import dnnl, usable
from eagerflow._core.dispatch.backends import BACKENDS, Kernel

_OF_THE_LIBRARY = {"C best_isa", "C choose_threads", "C can_multiply_bfloat16"}  # which no op calls
# The planners of these modules, and the entry points with these prefixes, need a fused multiply-add.
_FUSING = ("winograd", "thin_convolution")
_AVX512_CORE = 0x27  # oneDNN's name for the instructions without which it has no fast softmax gradient


class Reach:
    def __init__(self, isas):
        self.isas, self.isa = isas, isas[-1]
        self.multiplies_pairs = library.can("multiply_bfloat16")
        exported = re.findall(rb"\0ef_entry_(\w+)_baseline(?=\0)", library.PATH.read_bytes())
        # No program can hold a kernel that is watched; the sanitizer meets programs in tests/graph.
        self.everything = {f"C {name.decode()}" for name in exported} - _OF_THE_LIBRARY - {"C run_program"}
        self.ran, self.case = set(), None
        self.askers = defaultdict(set)  # the cases that have asked each planner
        for backend in BACKENDS:
            if backend.name == "native" or (backend.name == "onednn" and usable()):
                for name, planners in backend.planners.items():
                    planners[:] = [self._watched_planner(name, each) for each in planners]
        loaded, self.fuses = library._load()[0], library.can("fuse_multiply_add")
        library._load = lambda: (loaded, self.isa)
        for finder in ("function", "_brief", "planner"):
            setattr(library, finder, functools.partial(self._found, getattr(library, finder).__wrapped__))

    def _found(self, find, name):
        found = find(name)
        return self._watched(f"C {found.name}", found)

    def _watched(self, label, function):
        def run(*arguments):
            result = function(*arguments)
            self.ran.add(label)
            return result

        run.bound = lambda *template, **options: self._watched(label, function.bound(*template, **options))
        return run

    def _watched_planner(self, name, planner):
        source = planner.func if isinstance(planner, functools.partial) else planner
        label = f"{name} in {source.__module__}:{source.__code__.co_firstlineno}"
        self.everything.add(label)

        def plan(*arguments):
            self.askers[label].add(self.case)
            kernel = planner(*arguments)
            if isinstance(kernel, Kernel):
                return dataclasses.replace(kernel, run=self._watched(label, kernel.run))
            return kernel and self._watched(label, kernel)

        return plan

    def missed(self):
        absent = [] if self.fuses else [*_FUSING]
        if usable() and dnnl().get_effective_cpu_isa() & _AVX512_CORE != _AVX512_CORE:
            absent.append("softmax_backward in eagerflow._backends.onednn")
        absent += ["_unrounded in eagerflow._backends.onednn"] if usable() and not _has_bfloat16() else []
        absent += [] if self.multiplies_pairs else ["_unrounded in eagerflow._backends.native"]
        return sorted(
            each for each in self.everything - self.ran if not any(part in each.lower() for part in absent)
        )

    def promising(self):
        """The cases that have asked a planner that is still missed."""
        return {case for label in self.missed() for case in self.askers[label]}
