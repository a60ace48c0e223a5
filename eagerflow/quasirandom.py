"""Points that fill the unit cube more evenly than random ones do."""

from __future__ import annotations

import warnings
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._extras import require

__all__ = ["SobolEngine"]


class SobolEngine:
    """Sobol's sequence in `dimension` dimensions, from SciPy's table of directions.

    With `scramble` it is randomised: by `seed`, or else by a draw from the default generator.
    """

    MAXBIT, MAXDIM = 30, 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: expected a dimension from 1 to {self.MAXDIM}, got {dimension}")
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            seed = int(ef.randint(2**62, (), device="cpu"))
        sobol = require("scipy.stats.qmc", "scipy", "SobolEngine").Sobol
        self._ef_points = sobol(dimension, scramble=scramble, bits=self.MAXBIT, seed=seed)

    @property
    def num_generated(self) -> int:
        return int(self._ef_points.num_generated)

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: Any = None) -> Tensor:
        """The next `n` points, as (n, dimension)."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")
            points = ef.from_numpy(self._ef_points.random(n)).to(dtype or ef.get_default_dtype())
        return points if out is None else out.resize_as_(points).copy_(points)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: Any = None) -> Tensor:
        """The next `2**m` points. They are balanced only if the count so far stays a power of two."""
        if (total := self.num_generated + 2**m) & (total - 1):
            raise ValueError(f"draw_base2: {total} points in all are no power of two; call reset() or draw()")
        return self.draw(2**m, out, dtype)

    def reset(self) -> SobolEngine:
        """Go back to the first point."""
        self._ef_points.reset()
        return self

    def fast_forward(self, n: int) -> SobolEngine:
        """Skip `n` points."""
        if n:
            self._ef_points.fast_forward(n)
        return self

    def __repr__(self) -> str:
        options = ", scramble=True" * self.scramble + f", seed={self.seed}" * (self.seed is not None)
        return f"SobolEngine(dimension={self.dimension}{options})"
