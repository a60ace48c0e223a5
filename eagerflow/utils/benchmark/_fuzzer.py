"""Tensors of random shapes and layouts, to time an op on more than its best case."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor

_Values = dict[str, Any]
_MOST_TRIES = 1000


@dataclass(frozen=True)
class ParameterAlias:
    """As a choice of a `FuzzedParameter`: the value of the parameter `alias_to`."""

    alias_to: str


class FuzzedParameter:
    """A value from `minval` to `maxval`, "uniform" or "loguniform", or one of a dict of choices and chances.

    A `strict` one is not drawn again when a constraint rejects the values.
    """

    def __init__(
        self,
        name: str,
        minval: float | None = None,
        maxval: float | None = None,
        distribution: str | dict[Any, float] | None = None,
        strict: bool = False,
    ) -> None:
        self.name, self.strict, self._distribution = name, strict, distribution
        self._bounds: Any = minval, maxval
        if isinstance(distribution, dict):
            valid = self._bounds == (None, None) and abs(sum(distribution.values()) - 1) < 1e-5
        else:
            valid = distribution in ("uniform", "loguniform") and None not in self._bounds
        if not valid:
            raise AssertionError(
                f"FuzzedParameter: expected 'uniform' or 'loguniform' with both bounds, or else chances that "
                f"sum to 1, got {distribution!r} from {minval} to {maxval}"
            )

    def sample(self, state: np.random.RandomState) -> Any:
        """One value."""
        low, high = self._bounds
        if isinstance(self._distribution, dict):
            chances = np.array(list(self._distribution.values()), float)
            return list(self._distribution)[state.choice(len(chances), p=chances / chances.sum())]
        if self._distribution == "loguniform":
            return min(max(int(2 ** state.uniform(math.log2(low), math.log2(high + 1))), low), high)
        is_whole = isinstance(low, int) and isinstance(high, int)
        return int(state.randint(low, high + 1)) if is_whole else state.uniform(low, high)


def _flattened(values: Iterable[Any]) -> list[Any]:
    return [each for value in values for each in (value if isinstance(value, (list, tuple)) else [value])]


@dataclass
class FuzzedTensor:
    """A tensor whose `size` and `steps` are numbers or the names of parameters.

    `dim_parameter` names how many of them are used, and `roll_parameter` by how many places they are rotated.
    Unless it is contiguous, its dimensions lie in memory in a random order.
    """

    name: str
    size: Sequence[str | int]
    steps: Sequence[str | int] | None = None
    probability_contiguous: float = 0.5
    min_elements: int | None = None
    max_elements: int | None = None
    max_allocation_bytes: int | None = None
    dim_parameter: str | None = None
    roll_parameter: str | None = None
    dtype: ef.dtype = ef.float32
    cuda: bool = False
    tensor_constructor: Callable[..., Tensor] | None = None

    @staticmethod
    def default_tensor_constructor(size: Sequence[int], dtype: ef.dtype, **kwargs: Any) -> Tensor:
        """Uniform numbers below 1, or positive integers below 127."""
        is_whole = not (dtype.is_floating_point or dtype.is_complex)
        return ef.randint(1, 127, size).to(dtype) if is_whole else ef.rand(size, dtype=dtype)

    def satisfies_constraints(self, params: _Values) -> bool:
        """Whether these parameters give a tensor within the limits."""
        size, steps = self._ef_geometry(params)
        count, nbytes = math.prod(size), math.prod(size + steps) * self.dtype.itemsize
        limits = (self.min_elements, count), (count, self.max_elements), (nbytes, self.max_allocation_bytes)
        return all(low is None or high is None or low <= high for low, high in limits)

    def _ef_geometry(self, params: _Values) -> list[list[int]]:
        rank = params[self.dim_parameter] if self.dim_parameter else len(self.size)
        shift = params[self.roll_parameter] % max(rank, 1) if self.roll_parameter else 0
        lists = self.size, self.steps or ()
        given = ([params[each] if isinstance(each, str) else each for each in names] for names in lists)
        padded = ((each + [1] * rank)[:rank] for each in given)
        return [each[rank - shift :] + each[: rank - shift] for each in padded]

    def _ef_make(self, params: _Values, state: np.random.RandomState) -> tuple[Tensor, _Values]:
        size, steps = self._ef_geometry(params)
        construct = self.tensor_constructor or self.default_tensor_constructor
        whole = construct(size=tuple(a * b for a, b in zip(size, steps)), dtype=self.dtype, **params)
        order = np.arange(len(size))
        if state.rand() > self.probability_contiguous:
            while len(size) > 1 and (np.diff(order) > 0).all():
                state.shuffle(order)
        laid = (whole.cuda() if self.cuda else whole).permute(order.tolist()).contiguous()
        tensor = laid.permute(order.argsort().tolist())[tuple(slice(None, None, step) for step in steps)]
        facts = {"numel": tensor.numel(), "order": order, "steps": tuple(steps)}
        return tensor, {**facts, "is_contiguous": tensor.is_contiguous(), "dtype": str(self.dtype)}


class Fuzzer:
    """Draws `parameters` until the `tensors`, and `constraints` on a dict of the values, accept them."""

    def __init__(
        self,
        parameters: Iterable[Any],
        tensors: Iterable[Any],
        constraints: Iterable[Callable[[_Values], bool]] | None = None,
        seed: int | None = None,
    ) -> None:
        self._parameters, self._tensors = _flattened(parameters), _flattened(tensors)
        self._constraints = [*(constraints or ()), *(each.satisfies_constraints for each in self._tensors)]
        self._seed = int(np.random.RandomState().randint(2**31)) if seed is None else seed
        self._rejections = self._total_generated = 0
        if shared := {each.name for each in self._parameters} & {each.name for each in self._tensors}:
            raise ValueError(f"Fuzzer: {', '.join(sorted(shared))} names both a parameter and a tensor")

    def take(self, n: int) -> Iterator[tuple[dict[str, Tensor], dict[str, _Values], _Values]]:
        """`n` times: the tensors, their properties and the parameters, by name. It seeds the generator."""
        state = np.random.RandomState(self._seed)
        ef.manual_seed(int(state.randint(2**31)))
        for _ in range(n):
            params = self._ef_accepted(state)
            made = {each.name: each._ef_make(params, state) for each in self._tensors}
            tensors, properties = ({name: pair[at] for name, pair in made.items()} for at in (0, 1))
            yield tensors, properties, params

    @property
    def rejection_rate(self) -> float:
        """The share of draws that broke a constraint."""
        return self._rejections / max(self._total_generated, 1)

    def _ef_accepted(self, state: np.random.RandomState) -> _Values:
        strict = {each.name: each.sample(state) for each in self._parameters if each.strict}
        for _ in range(_MOST_TRIES):
            params = {
                each.name: strict[each.name] if each.strict else each.sample(state)
                for each in self._parameters
            }
            for _, name in itertools.product(params, params):
                if isinstance(params[name], ParameterAlias):
                    params[name] = params[params[name].alias_to]
            if any(isinstance(each, ParameterAlias) for each in params.values()):
                raise ValueError(f"Fuzzer: aliases refer to each other in a circle: {params}")
            self._total_generated += 1
            if all(each(params) for each in self._constraints):
                return params
            self._rejections += 1
        raise ValueError(f"Fuzzer: none of {_MOST_TRIES} draws met the constraints; loosen them")
