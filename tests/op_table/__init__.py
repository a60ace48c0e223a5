"""The op table: one file of `ROWS` a family. `tests/ops/test_op_table.py` runs them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

FLOATS = ("float32", "float64")
SIGNED = (*FLOATS, "float16", "int64", "int8")
NUMBERS = (*SIGNED, "uint8")
ALL = (*NUMBERS, "bool")


@dataclass(frozen=True)
class Uniform:
    """An input in the row's dtype, drawn from [low, high). A bare shape is drawn from a normal."""

    shape: tuple
    low: float
    high: float


@dataclass(frozen=True)
class Constant:
    """An input in the row's dtype that needs no gradient."""

    source: object


def indices(high, *shape, low=0):
    """An int64 input. Like any NumPy array in a sample it is used as it is, with no gradient."""
    return np.random.default_rng(high + sum(shape)).integers(low, high, shape)


def mask(*shape):
    return np.asarray(np.random.default_rng(sum(shape)).random(shape) < 0.5)


@dataclass(frozen=True)
class Row:
    """`function(T, *tensors)` runs with T = eagerflow and T = torch, once per sample and dtype.

    A sample is a tuple of inputs. Each also runs on strided views, and with NaN and infinity put in.
    """

    name: str
    function: Callable
    samples: list
    dtypes: tuple = FLOATS
    order: int = 2  # of the gradients compared
    special: bool = True
    special_gradients: bool = False  # whether gradients must agree at NaN and infinity too
    tolerance: float = 1.0  # scales the dtype's own
    backends: dict | None = None  # op name: the backend that must run it, on the first sample in float32
