"""torchmetrics: the examples in its own docstrings, with the same draws on both sides."""

import re

from tests.libraries.sweep import case, noise
from tests.libraries.sweep._examples import shown_in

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


@case(over=PACKAGES, tolerance=1e-3)
def examples(name):
    return shown_in(f"torchmetrics.{name}", LEFT_OUT)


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
