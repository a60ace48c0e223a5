"""A matrix product's kernel as that of `scaled_matmul`."""

from __future__ import annotations

from dataclasses import replace

from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array


def scaled(product: Kernel | None) -> Kernel | None:
    if product is None:
        return None

    def run(input: Array, other: Array, alpha: float, output: Array) -> None:
        product.run(input, other, output)
        if alpha != 1:
            output *= alpha

    return replace(product, run=run)
