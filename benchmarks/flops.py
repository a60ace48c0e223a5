"""The arithmetic of a step by the direct method, whatever a library really does.

A multiplication and an addition are two operations. Only products count: linear layers, convolutions,
recurrent layers and attention (in full, causal or not). Each gradient of a product costs as much as it does.
"""

import math
from types import ModuleType
from typing import Any
from unittest import mock

from workloads import Job


def count_flops(T: ModuleType, job: Job) -> int:
    nn, trains, counts = T.nn, job.optimizer is not None, []
    attention = nn.functional.scaled_dot_product_attention

    def add(multiplications: int, input: Any) -> None:
        counts.append(2 * multiplications * (2 + input.requires_grad if trains else 1))

    def on_layer(layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(layer, nn.RNNBase):
            weights = sum(each.numel() for each in layer.parameters() if each.ndim == 2)
            add(math.prod(inputs[0].shape[:-1]) * weights, inputs[0])
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            add(output.numel() * math.prod(layer.weight.shape[1:]), inputs[0])

    def on_attention(query: Any, key: Any, value: Any, **options: Any) -> Any:
        add(math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1]), query)
        return attention(query, key, value, **options)

    for layer in job.model.modules():
        layer.register_forward_hook(on_layer)
    with mock.patch.object(nn.functional, "scaled_dot_product_attention", on_attention):
        job.loss(job.model, *job.batch)
    return sum(counts)
