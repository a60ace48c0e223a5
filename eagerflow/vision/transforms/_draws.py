"""What random transforms draw, all from eagerflow's default generator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._ops.create.random import rand
from eagerflow.vision._images import Image
from eagerflow.vision.transforms._convert import get_dimensions
from eagerflow.vision.transforms._geometry import as_list

Range = Sequence[float]


def uniform(low: float = 0.0, high: float = 1.0) -> float:
    return low + (high - low) * rand((), dtype=ef.float32).item()


def up_to(last: int) -> int:
    return int(uniform() * (last + 1))


def as_range(
    name: str, value: Any, middle: float = 0, least: float = -math.inf, most: float = math.inf
) -> Range:
    """(low, high), from itself or from the distance to either side of `middle`."""
    bounds = as_list(value)
    if len(bounds) == 1:
        bounds = [max(middle - bounds[0], least), middle + bounds[0]]
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(
            f"{name} should be a non-negative number or (low, high), within [{least}, {most}], got {value}"
        )
    return float(bounds[0]), float(bounds[1])


def one_of(options: Sequence[Any]) -> Any:
    return options[up_to(len(options) - 1)]


def size_of(img: Image) -> Sequence[int]:
    """The (height, width) of an image, or of the canvas of boxes."""
    return getattr(img, "canvas_size", None) or get_dimensions(img)[1:]
