"""torchmetrics: the examples in its own docstrings, with the same draws on both sides."""

import doctest
import importlib
import pkgutil
import re
from unittest import mock

import numpy as np

from tests.libraries.sweep import case, noise

DOMAINS = [
    "audio", "classification", "clustering", "detection", "image", "nominal", "regression", "retrieval",
    "segmentation", "shape", "text",
]  # fmt: skip
PACKAGES = [
    *DOMAINS,
    *(f"functional.{each}" for each in (*DOMAINS, "pairwise") if each != "shape"),
    "aggregation",
    "collections",
    "wrappers",
]
# These fetch a pretrained network, or draw inside the metric.
LEFT_OUT = re.compile(
    r"arniqa|bert|clip|dists|dnsmos|[.]fid|inception|infolm|[.]kid|lpip|mifid|nisqa|perceptual|rouge"
    r"|bootstrap|feature_share|[.]plot$"
)


def _draws(generator):
    import torch

    def shaped(draw):
        def make(*shape, size=None, dtype=torch.float32, requires_grad=False, generator=None):
            size = size or (shape[0] if shape and not isinstance(shape[0], int) else shape)
            return torch.tensor(draw(tuple(size))).to(dtype).requires_grad_(requires_grad)

        return make

    def randint(*arguments, low=0, high=None, size=None, dtype=torch.int64, generator=None):
        *bounds, size = arguments if size is None else (*arguments, size)
        bounds = [*bounds, *([] if high is None else [high])]
        return torch.tensor(integers(*[low, *bounds][-2:], size=tuple(size))).to(dtype)

    integers = generator.integers
    found = {"rand": shaped(generator.random), "randn": shaped(generator.standard_normal), "randint": randint}
    found["randperm"] = lambda count: torch.tensor(generator.permutation(count))
    return found | {
        f"{name}_like": lambda like, name=name: found[name](like.shape) for name in ("rand", "randn")
    }


def _shown(value):
    import torch

    if isinstance(value, (list, tuple)):
        return [_shown(each) for each in value]
    if isinstance(value, dict):
        return {key: _shown(each) for key, each in value.items()}
    return value if isinstance(value, (torch.Tensor, int, float, str)) else type(value).__name__


def _values_in(test):
    """What the examples show, up to the first that raises: the optional packages are absent on both sides."""
    import torch

    shown = []
    hook = mock.patch("sys.displayhook", lambda value: shown.append(_shown(value)))
    offline = mock.patch("socket.getaddrinfo", side_effect=ConnectionRefusedError)
    with hook, offline, mock.patch.multiple(torch, **_draws(np.random.default_rng(0))):
        for example in test.examples:
            if example.options.get(doctest.SKIP) or "plot(" in example.source:
                break
            try:
                exec(compile(example.source, test.name, "single"), test.globs)  # noqa: S102
            except Exception as error:
                shown.append(type(error).__name__)
                break
    return shown


@case(over=PACKAGES, tolerance=1e-3)
def examples(name):
    package = importlib.import_module(f"torchmetrics.{name}")
    inner = pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}.")
    modules = map(importlib.import_module, [package.__name__, *(each.name for each in inner)])
    tests = [test for module in modules for test in doctest.DocTestFinder().find(module) if test.examples]
    kept = [test for test in tests if not LEFT_OUT.search(test.name.lower())]
    found = {test.name: _values_in(test) for test in kept}
    assert any(found.values())
    return found


@case
def state_arithmetic_and_gradients():
    import copy
    import pickle

    import torch
    import torchmetrics as M

    x, y = noise(8).requires_grad_(), noise(8, seed=1)
    metrics = M.MetricCollection(
        [M.MeanSquaredError(), M.PearsonCorrCoef(), M.R2Score(), M.SpearmanCorrCoef()]
    )
    metrics.persistent(True)
    metrics(x.detach(), y)
    (M.PearsonCorrCoef()(x, y) + M.MeanSquaredLogError()(x.abs(), y.abs())).backward()
    twin = pickle.loads(pickle.dumps(metrics.clone("copy_")))
    twin.update(y * 2, y)
    both = copy.deepcopy(M.MeanAbsoluteError().set_dtype(torch.float64) * 2 + M.MeanSquaredError())
    resampled = M.wrappers.BootStrapper(M.MeanAbsoluteError(), 5)
    resampled.update(y + 1, y)
    return x.grad, twin.compute(), dict(metrics.state_dict()), both(x, y), resampled.compute()["mean"]
