"""The wide sweep. Each public module here holds the cases of one library.

A case is a function that uses `torch` and returns tensors, arrays, numbers or texts, in any nest of lists and
dicts. It runs on PyTorch and on eagerflow, in processes of their own, and the two results must agree.
"""

import importlib
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

_CASES = {}


@dataclass
class Case:
    function: Any
    arguments: tuple
    tolerance: float
    known: str | None
    eagerflow_first: bool


def case(function=None, *, over=None, tolerance=1e-4, known=None, eagerflow_first=False):
    """Make a function a case, or one case for each value in `over`, which is then its argument.

    `tolerance` is relative to the largest magnitude in an array. `known` is why the case fails, or a dict of
    such reasons by value. Both runs start in one folder, so the second finds the files that the first wrote:
    PyTorch's is the first, unless `eagerflow_first`.
    """

    def register(function):
        for arguments in [()] if over is None else [(value,) for value in over]:
            name = "-".join([function.__name__, *map(str, arguments)]).replace("/", "_")
            reason = known.get(*arguments) if isinstance(known, dict) else known
            made = Case(function, arguments, tolerance, reason, eagerflow_first)
            _CASES.setdefault(function.__module__, {})[name] = made
        return function

    return register if function is None else register(function)


def cases_of(library):
    """A library's cases by name."""
    return _CASES[importlib.import_module(f"{__name__}.{library}").__name__]


def on_pytorch():
    import torch

    return hasattr(torch._C, "TensorBase")


def noise(*shape, seed=0):
    """Normal numbers that are the same in both runs, which those of `torch.randn` are not."""
    import torch

    return torch.from_numpy(np.asarray(np.random.default_rng(seed).standard_normal(shape, dtype="float32")))


def same_weights(model):
    """Give a model parameters that depend on their names alone, at a scale that keeps activations alive."""
    import torch

    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.is_floating_point() and parameter.numel():
                drawn = noise(*parameter.shape, seed=zlib.crc32(name.encode()))
                if parameter.ndim > 1:
                    parameter.copy_(drawn / parameter[0].numel() ** 0.5)
                else:
                    parameter.copy_(drawn / 10 + name.endswith(("weight", "gamma", "scale")))
    return model
