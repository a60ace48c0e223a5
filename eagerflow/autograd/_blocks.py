"""The gradient of one block of `_ops/shape/blocks.py`: its function runs again, and backward through that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.blocks import pulled_back, recomputed
from eagerflow.autograd._pullback import Pullback


@pulled_back.composition
@recomputed.gradient("operands")
def _(
    grad: Tensor, function: Callable[..., Tensor], settings: Any, wanted: Sequence[bool], *operands: Any
) -> list[Tensor | None]:
    places = [at for at, needed in enumerate(wanted) if needed]
    # Each has a node of its own, although one tensor may be several operands.
    pullback = Pullback([operands[at] for at in places])
    own = dict(zip(places, pullback.inputs))
    with switched(strict=False), pullback.recording():
        value = function(*[own.get(at, each) for at, each in enumerate(operands)], *settings)
    pullback.finish([value])
    return list(map(dict(zip(places, pullback([grad], retain=False))).get, range(len(operands))))
