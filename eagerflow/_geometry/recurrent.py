"""What the op for a stack of recurrent layers and its kernels agree on."""

from __future__ import annotations

import math
from typing import NamedTuple

from eagerflow._core.values.spec import Ints


class Stack(NamedTuple):
    """Recurrent layers, each reading the one before, over sequences with these `batch_sizes`.

    The op's weights are weight_ih and weight_hh of each layer and direction, then any bias_ih and bias_hh.
    """

    cell: str
    gates: int
    states: int
    features: int
    hidden: int
    layers: int
    directions: int
    bias: bool
    batch_sizes: Ints

    @property
    def weight_shapes(self) -> list[Ints]:
        width, count = self.gates * self.hidden, self.layers * self.directions
        shapes: list[Ints] = []
        for at in range(count):
            features = self.features if at < self.directions else self.directions * self.hidden
            shapes += [(width, features), (width, self.hidden)]
        return shapes + [(width,)] * (2 * count * self.bias)

    @property
    def state_shape(self) -> Ints:
        return self.layers * self.directions, self.batch_sizes[0], self.hidden

    @property
    def multiply_adds(self) -> int:
        return sum(self.batch_sizes) * sum(math.prod(each) for each in self.weight_shapes if len(each) == 2)
