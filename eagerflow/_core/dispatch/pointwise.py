"""The one shape and dtype rule of all elementwise ops."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from eagerflow._core.memory.pool import MIN_POOLED_BYTES
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec, broadcast_spec, promoted_dtype


class Types(enum.Enum):
    """How an elementwise op's dtypes follow from the promoted dtype of its operands."""

    ANY = enum.auto()
    NUMERIC = enum.auto()  # bool is refused
    TO_REAL = enum.auto()  # the same, and complex operands give the dtype of their parts
    INTEGRAL = enum.auto()  # floats are refused
    FLOATING = enum.auto()  # integers and bool are refused
    TO_FLOAT = enum.auto()  # integers and bool become the default float dtype
    TO_BOOL = enum.auto()  # computes in the promoted dtype, gives bool


_REFUSED = {
    Types.NUMERIC: ({dtypes.BOOLEAN}, "numbers (for bool use the logical ops, or convert with .long())"),
    Types.TO_REAL: ({dtypes.BOOLEAN}, "numbers (convert with .long())"),
    Types.INTEGRAL: ({dtypes.FLOATING}, "integer or bool tensors"),
    Types.FLOATING: ({dtypes.BOOLEAN, dtypes.INTEGER}, "floating-point tensors (convert with .float())"),
}


class Pointwise:
    """An op's declaration and its `prepare`. `is_mask` tells of each operand whether it stays bool."""

    __slots__ = ("is_mask", "name", "refused", "to_bool", "to_float", "to_real")

    def __init__(self, name: str, types: Types, is_mask: list[bool]) -> None:
        self.name, self.is_mask, self.refused = name, is_mask, _REFUSED.get(types)
        self.to_bool, self.to_float = types is Types.TO_BOOL, types is Types.TO_FLOAT
        self.to_real = types is Types.TO_REAL

    def computing_dtype(self, operands: Sequence[Spec]) -> dtypes.dtype:
        dtype = promoted_dtype(*[operands[at] for at in range(len(operands)) if not self.is_mask[at]])
        if self.refused is not None and dtype._category in self.refused[0]:
            raise RuntimeError(f"{self.name}: expected {self.refused[1]}, got {dtype}")
        return dtypes.get_default_dtype() if self.to_float and not dtype._inexact else dtype

    def output(self, operands: Sequence[Spec]) -> Spec:
        for at in range(len(operands)):
            if self.is_mask[at] and operands[at].dtype is not dtypes.bool_:
                raise RuntimeError(
                    f"{self.name}: expected a bool tensor as the mask, got {operands[at].dtype}"
                )
        dtype = self.computing_dtype(operands)
        result = dtypes.bool_ if self.to_bool else dtype.to_real() if self.to_real else dtype
        return broadcast_spec(self.name, operands, result)

    def prepare(self, operands: Sequence[Spec], output: Spec) -> list[Any]:
        dtype = self.computing_dtype(operands)
        return [
            _prepared(operands[at], dtypes.bool_ if self.is_mask[at] else dtype, output)
            for at in range(len(operands))
        ]


def _prepared(operand: Spec, dtype: dtypes.dtype, output: Spec) -> Spec:
    if operand.is_number:
        return operand
    if operand.dtype is not dtype and dtype in dtypes.FLOAT8:
        return operand.compact(dtypes.float32)  # so that a 0-d scale or limit is not rounded before its use
    if (
        operand.nbytes >= MIN_POOLED_BYTES
        and operand.shape == output.shape
        and operand.on_host
        and output.on_host
        and operand.dense
        and output.dense
        and not operand.laid_out_as(output)
    ):
        return output.compact(dtype)  # a blocked reorder and a vector loop beat one loop that gathers
    return operand if operand.dtype is dtype else operand.compact(dtype)
