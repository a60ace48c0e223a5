"""Arithmetic on two tensors, as layers."""

from typing import Any, ClassVar

import eagerflow as ef
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module

__all__ = ["Add", "Div", "Mul", "Sub"]


class _Arithmetic(Module):
    _op: ClassVar[str]

    def __init__(self, inplace: bool = False, direction: str = "left") -> None:
        """With `inplace`, the result overwrites the operand that `direction` names: "left" or "right".

        Where the gradient needs the overwritten value, it is kept.
        """
        super().__init__()
        if direction not in ("left", "right"):
            raise ValueError(f"{self._get_name()}: direction must be 'left' or 'right', got {direction!r}")
        self.inplace = inplace
        self.direction = direction

    def forward(self, left: Any, right: Any = None) -> Tensor:
        """The operands come as two arguments, or as one pair, as they do in a `Sequential`."""
        if right is None:
            if not isinstance(left, (tuple, list)) or len(left) != 2:
                raise TypeError(f"{self._get_name()} takes two operands, or one pair of them")
            left, right = left
        op = getattr(ef, self._op)
        if not self.inplace:
            return op(move(left, left := GONE), move(right, right := GONE))
        target = left if self.direction == "left" else right
        if not isinstance(target, Tensor):
            raise TypeError(
                f"{self._get_name()}: the {self.direction} operand is overwritten, so it must be a Tensor, "
                f"got {type(target).__name__}; change direction"
            )
        return op(left, right, out=target)

    def extra_repr(self) -> str:
        return self._ef_settings("inplace", "direction") if self.inplace else ""


class Add(_Arithmetic):
    """`left + right`."""

    _op = "add"


class Sub(_Arithmetic):
    """`left - right`, whichever operand is overwritten."""

    _op = "sub"


class Mul(_Arithmetic):
    """`left * right`."""

    _op = "mul"


class Div(_Arithmetic):
    """`left / right`, whichever operand is overwritten."""

    _op = "div"
