"""PyTorch's private questions about `torch.func`, by which libraries choose a path that suits a transform.

`grad` and `vjp` use the ordinary tape here, so they count as no transform.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from eagerflow._core.mode import current_mode
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.levels import Level, held_by
from eagerflow.func import debug_unwrap


class TransformType(enum.Enum):
    Grad = "grad"
    Jvp = "jvp"
    Vmap = "vmap"
    Functionalize = "functionalize"


class _Transform(NamedTuple):
    kind: TransformType

    def key(self) -> TransformType:
        return self.kind


def get_interpreter_stack() -> list[_Transform] | None:
    """The outermost first."""
    names = (each.name for each in reversed(current_mode().interpreters) if isinstance(each, Level))
    return [_Transform(TransformType(name)) for name in names if name != "dual_level"] or None


def _are_functorch_transforms_active() -> bool:
    return get_interpreter_stack() is not None


def is_functorch_wrapped_tensor(tensor: Tensor) -> bool:
    return held_by(tensor) is not None


def is_batchedtensor(tensor: Tensor) -> bool:
    return (held := held_by(tensor)) is not None and held.count is not None


def get_unwrapped(tensor: Tensor) -> Tensor:
    return debug_unwrap(tensor, recurse=False)


def _len_torch_dispatch_stack() -> int:
    """There are no dispatch modes."""
    return 0
