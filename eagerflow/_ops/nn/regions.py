"""Ops of object detectors: pooling regions of images, and suppressing boxes that overlap."""

from __future__ import annotations

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._geometry.regions import Binning


def _binned(input: Spec, regions: Spec, binning: Binning) -> Ints:
    channels = input.shape[1] // (binning.rows * binning.columns if binning.sensitive else 1)
    return regions.shape[0], channels, binning.rows, binning.columns


@op(InPlace.NONE, Kind.LINEAR)
def region_means(input: Spec, images: Spec, regions: Spec, binning: Binning) -> Spec:
    """The mean of each bin. `images` says where each region lies; `regions` has the input's dtype."""
    return input.like(_binned(input, regions, binning))


@op(InPlace.NONE, Kind.LINEAR)
def region_means_backward(input: Spec, images: Spec, regions: Spec, binning: Binning, shape: Ints) -> Spec:
    return input.like(shape)


region_means.gradients(
    input=lambda grad, images, regions, binning, input_spec: region_means_backward(
        grad, images, regions, binning, tuple(input_spec.shape)
    )
)
region_means_backward.gradients(input=(region_means, "images", "regions", "binning"))


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def region_peaks(input: Spec, images: Spec, regions: Spec, binning: Binning) -> Spec:
    """Where in the flattened input each bin has its first NaN or largest value, or -1 if it is empty."""
    return input.like(_binned(input, regions, binning), dtypes.int64)


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def surviving_boxes(input: Spec, restarts: Spec | None, threshold: float) -> Spec:
    """Which boxes no earlier survivor overlaps by more than `threshold`. A restart forgets those before."""
    return input.like(input.shape[:1], dtypes.bool_)
