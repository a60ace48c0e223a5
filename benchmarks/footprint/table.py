"""How cases are written. A sample is a function that makes the arguments; a last dict has keywords."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow import Tensor

Sample = Callable[[], Sequence[Any]]


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    sample: Sample


CASES: list[Case] = []
# The sides of a square, and the length of a vector, of a million elements.
N, M = 1000, 1_000_000


def find(name: str) -> Any:
    """What a name such as "F.relu", "linalg.inv" or "Tensor.view" stands for."""
    path = f"nn.functional{name[1:]}" if name.startswith("F.") else name
    return functools.reduce(getattr, path.split("."), ef)


def cases(names: str, *samples: Sample, prefix: str = "", call: Callable[..., Any] | None = None) -> None:
    """Each sample for each name. `call(what the name stands for, *arguments)` runs it, if not that itself."""
    for name in (prefix + each for each in names.split()):
        function = find(name) if call is None else functools.partial(call, find(name))
        CASES.extend(Case(name, function, sample) for sample in samples)


def idiom(name: str, function: Callable[..., Any], *samples: Sample) -> None:
    """Cases of what has no public name of its own, such as indexing."""
    CASES.extend(Case(name, function, sample) for sample in samples)


def c(*shape: int, dtype: ef.dtype = ef.float32) -> Tensor:
    """Constants between 0.1 and 0.9."""
    return ef.empty(shape, dtype=dtype).uniform_(0.1, 0.9)


def f(*shape: int, dtype: ef.dtype = ef.float32) -> Tensor:
    """Floats that need a gradient."""
    return c(*shape, dtype=dtype).requires_grad_()


def d(*shape: int) -> Tensor:
    """Doubles, which run on NumPy."""
    return f(*shape, dtype=ef.float64)


def h(*shape: int) -> Tensor:
    return f(*shape, dtype=ef.bfloat16)


def z(*shape: int) -> Tensor:
    return ef.complex(c(*shape), c(*shape)).requires_grad_()


def i(high: int, *shape: int) -> Tensor:
    return ef.randint(high, shape)


def b(*shape: int) -> Tensor:
    return c(*shape) < 0.5


def definite(*shape: int) -> Tensor:
    """Symmetric positive-definite matrices of the last size."""
    noise = c(*shape, shape[-1]) / shape[-1]
    return (noise + noise.mT + 2 * ef.eye(shape[-1])).requires_grad_()
