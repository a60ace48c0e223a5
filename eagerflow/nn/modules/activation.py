"""Activation layers. Each takes `inplace`, and hands its input on so that a temporary is reused."""

import eagerflow as ef
from eagerflow._core.reuse import GONE, move
from eagerflow._core.tensor import Tensor
from eagerflow._ops.activation import _gelu, _softplus, gelu_tanh
from eagerflow.nn import functional as F
from eagerflow.nn.modules.module import Module

__all__ = [
    "ELU",
    "GELU",
    "Hardtanh",
    "LeakyReLU",
    "LogSoftmax",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
]

_GELU_FORMS = {"none": _gelu, "tanh": gelu_tanh}


class _Activation(Module):
    _shown: tuple[str, ...] = ()

    def __init__(self, inplace: bool = False) -> None:
        """With `inplace`, the result overwrites the input; a value that the gradient needs is kept."""
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return self._settings(*self._shown, *(["inplace"] if self.inplace else []))


class ReLU(_Activation):
    """`max(input, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(move(input, input := GONE), self.inplace)


class LeakyReLU(_Activation):
    """`input` where it is positive, and `input * negative_slope` elsewhere."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(move(input, input := GONE), self.negative_slope, self.inplace)


class ELU(_Activation):
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(move(input, input := GONE), self.alpha, self.inplace)


class Hardtanh(_Activation):
    """Each element limited to `[min_val, max_val]`."""

    _shown: tuple[str, ...] = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val = min_val
        self.max_val = max_val

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(move(input, input := GONE), self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """Each element limited to `[0, 6]`."""

    _shown = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class SiLU(_Activation):
    """`input * sigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(move(input, input := GONE), self.inplace)


class Sigmoid(_Activation):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid_() if self.inplace else ef.sigmoid(move(input, input := GONE))


class Tanh(_Activation):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh_() if self.inplace else ef.tanh(move(input, input := GONE))


class GELU(_Activation):
    """The Gaussian error linear unit: exact, or with `approximate="tanh"` in its tanh form."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none", inplace: bool = False) -> None:
        super().__init__(inplace)
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace and self.approximate in _GELU_FORMS:
            return _GELU_FORMS[self.approximate](input, out=input)
        return F.gelu(move(input, input := GONE), self.approximate)


class Softplus(_Activation):
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input > threshold`."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return _softplus(input, self.beta, self.threshold, out=input)
        return F.softplus(move(input, input := GONE), self.beta, self.threshold)


class _AlongDimension(_Activation):
    _shown = ("dim",)
    _function: str

    def __init__(self, dim: int | None = None, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        function = getattr(F, self._function)
        if self.inplace:
            return input.copy_(function(input, self.dim))
        return function(move(input, input := GONE), self.dim)


class Softmax(_AlongDimension):
    """`exp(input)`, scaled to sum to one along `dim`."""

    _function = "softmax"


class LogSoftmax(_AlongDimension):
    """The logarithm of `Softmax`, computed without its underflow."""

    _function = "log_softmax"
