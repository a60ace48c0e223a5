"""Losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._backends.bounds import bad_label, check_probabilities
from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Ints


def _picks(
    shape: Ints, target: Array, weight: Array | None, ignore_index: int
) -> tuple[Any, tuple[Array, ...], Array]:
    """Which samples count, where their classes' scores are, and those classes' weights."""
    labels = np.atleast_1d(target).astype(np.int64, copy=False)
    classes = shape[len(shape) > 1]
    samples = np.nonzero(labels != ignore_index)
    labels = labels[samples]
    if (outside := labels.view(np.uint64) >= classes).any():
        raise bad_label(labels[outside][0], classes)
    places = (samples[0], labels, *samples[1:]) if len(shape) > 1 else (labels,)
    return (
        samples,
        places,
        np.ones_like(labels, np.float64) if weight is None else weight[labels].astype(np.float64),
    )


@kernel
def _nll_loss(
    input: Array, target: Array, weight: Array | None, ignore_index: int, reduction: str, out: Array
) -> None:
    samples, places, weights = _picks(input.shape, target, weight, ignore_index)
    losses = -weights * input[places]
    if reduction == "none":
        out[...] = 0
        np.atleast_1d(out)[samples] = losses
    else:
        out[...] = losses.sum() / (weights.sum() if reduction == "mean" else 1)


@kernel
def _nll_loss_backward(
    grad: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    reduction: str,
    shape: Ints,
    out: Array,
) -> None:
    samples, places, weights = _picks(shape, target, weight, ignore_index)
    if reduction == "none":
        grad = np.atleast_1d(grad)[samples]
    out[...] = 0
    out[places] = -weights * grad / (weights.sum() if reduction == "mean" else 1)


@kernel
def _binary_cross_entropy(input: Array, target: Array, out: Array) -> None:
    check_probabilities(input, target)
    out[...] = (target - 1) * np.maximum(np.log1p(-input), -100) - target * np.maximum(np.log(input), -100)
