"""Every op there is, with the facts about it that hold whatever runs it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from eagerflow._core.mode import InPlace, Mode


class Kind(enum.Enum):
    """What one rule for batching, forward mode or fusion may assume of an op."""

    POINTWISE = "each element of the result depends on the same element of each operand"
    REDUCTION = "it folds dimensions"
    LINEAR = "it is linear in each tensor that has a gradient"
    VIEW = "it shows its input's memory, and computes nothing"
    CREATION = "it makes a tensor from constants"
    RANDOM = "it reads a generator's stream"
    HOST = "it takes values, or has an effect, outside of tensors"
    OPAQUE = "none of these"


class Cast(enum.Enum):
    """What autocast does to an op's floating-point arguments."""

    LOWER = enum.auto()
    FLOAT32 = enum.auto()


@dataclass(frozen=True)
class OpInfo:
    """An op's name and its declared in-place flag."""

    name: str
    inplace: InPlace


OPS: list[Op] = []
# By the names of ops, and of the public functions that only pick among ops.
OP_INFOS: dict[str, OpInfo] = {}
# What `Op.run` returns where `composed` must do the work.
COMPOSE = object()


class Op:
    """What `bind` takes. Its arguments are tensors and constants, in one list."""

    __slots__ = ("autocast", "composed", "inplace", "kind", "name", "repeats")

    def __init__(self, name: str, kind: Kind, inplace: InPlace, autocast: Cast | None = None) -> None:
        self.name, self.kind, self.inplace, self.autocast = name, kind, inplace, autocast
        self.composed: Callable[..., Any] | None = None
        self.repeats = True  # whether a caller can tell nothing from it but by the tensors that it gives

    def register(self) -> None:
        OPS.append(self)
        OP_INFOS[self.name] = OpInfo(self.name, self.inplace)

    def written(self, arguments: Sequence[Any]) -> Sequence[int]:
        """The positions of the tensors that it changes."""
        return ()

    def run(self, arguments: list[Any], mode: Mode) -> Any:
        """Only `bind` calls this. A tensor that only `arguments` holds may be overwritten."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class FunctionOp(Op):
    """An op with no plan and no kernel: a function of its arguments that records for itself, if at all."""

    __slots__ = ("function", "writes")

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        kind: Kind,
        writes: Sequence[int] = (),
        repeats: bool = False,
    ) -> None:
        Op.__init__(self, name, kind, InPlace.NONE if kind is Kind.CREATION else InPlace.RESTRICTING)
        self.function, self.writes, self.repeats = function, writes, repeats
        self.register()

    def written(self, arguments: Sequence[Any]) -> Sequence[int]:
        return self.writes

    def run(self, arguments: list[Any], mode: Mode) -> Any:
        return self.function(arguments[0]) if len(arguments) == 1 else self.function(*arguments)
