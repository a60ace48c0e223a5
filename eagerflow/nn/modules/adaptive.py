"""A softmax over many classes that spends less on the rare ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.take import check_bounds
from eagerflow.nn.modules.container import ModuleList, Sequential
from eagerflow.nn.modules.linear import Linear
from eagerflow.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _Likelihoods(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes below `cutoffs[0]` are scored directly, the others in ever narrower clusters.

    Number the classes from the most frequent. Each cluster has `div_value` times fewer features.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        edges = [*cutoffs, n_classes]
        if len(edges) < 2 or not all(low < high for low, high in zip([0, *edges], edges)):
            raise ValueError(
                f"{self._get_name()}: cutoffs must ascend within 1 to {n_classes - 1}, got {cutoffs}"
            )
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = edges
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = edges[0]
        self.n_clusters = len(edges) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(edges), 1):
            width = int(in_features // div_value**depth)
            sizes = ((in_features, width), (width, high - low))
            self.tail.append(Sequential(*(Linear(*each, False, device, dtype) for each in sizes)))

    def reset_parameters(self) -> None:
        """Draw all weights afresh."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _Likelihoods:
        """The log-probability of each target, and minus their mean."""
        if input_.ndim not in (1, 2) or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"{self._get_name()}: expected an input of ([N,] features) and a target of ([N]), got "
                f"{tuple(input_.shape)} and {tuple(target_.shape)}"
            )
        check_bounds(self._get_name(), target_, 1, self.n_classes, 0, RuntimeError)
        input, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        heads, output = target.clone(), widened(input.new_zeros(len(input)))
        for cluster, (layers, low, high) in enumerate(zip(self.tail, self.cutoffs, self.cutoffs[1:])):
            rows = ((target >= low) & (target < high)).nonzero().squeeze(1)
            if len(rows):
                heads[rows] = self.shortlist_size + cluster
                output[rows] = _picked(layers(input[rows]), target[rows] - low)
        output = output + _picked(self.head(input), heads)
        return _Likelihoods(output.reshape(target_.shape).to(input.dtype), -output.mean().to(input.dtype))

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        scores = self.head(input)
        head = widened(scores).log_softmax(-1)
        clusters = enumerate(self.tail, self.shortlist_size)
        tails = [widened(layers(input)).log_softmax(-1) + head[..., at : at + 1] for at, layers in clusters]
        return ef.cat([head[..., : self.shortlist_size], *tails], -1).to(scores.dtype)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each sample."""
        return self.log_prob(input).argmax(-1)


def _picked(scores: Tensor, classes: Tensor) -> Tensor:
    return widened(scores).log_softmax(1).gather(1, classes.unsqueeze(1)).squeeze(1)
