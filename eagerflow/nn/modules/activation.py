"""Activation layers. Most take `inplace`, and hand their input on so that a temporary is reused."""

from typing import Any

import eagerflow as ef
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.activation import _gelu, _softplus, gelu_tanh
from eagerflow.nn import functional as F
from eagerflow.nn.init import constant_
from eagerflow.nn.modules._attention import MultiheadAttention as MultiheadAttention
from eagerflow.nn.modules._function import FunctionLayer
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]  # fmt: skip

_GELU_FORMS = {"none": _gelu, "tanh": gelu_tanh}


class _Activation(Module):
    _ef_shown: tuple[str, ...] = ()
    inplace = False  # PyTorch's pickles of some of these layers lack it

    def __init__(self, inplace: bool = False) -> None:
        """With `inplace`, the result overwrites the input; a value that the gradient needs is kept."""
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return self._ef_settings(*self._ef_shown, *(["inplace"] if self.inplace else []))


class ReLU(_Activation):
    """`max(input, 0)`.

    It takes any shape, and with `inplace` overwrites the input.

    >>> nn.ReLU()(torch.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(move(input, input := GONE), self.inplace)


class LeakyReLU(_Activation):
    """`input` where it is positive, and `input * negative_slope` elsewhere."""

    _ef_shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(move(input, input := GONE), self.negative_slope, self.inplace)


class ELU(_Activation):
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _ef_shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(move(input, input := GONE), self.alpha, self.inplace)


class Hardtanh(_Activation):
    """Each element limited to `[min_val, max_val]`."""

    _ef_shown: tuple[str, ...] = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val = min_val
        self.max_val = max_val

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(move(input, input := GONE), self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """Each element limited to `[0, 6]`."""

    _ef_shown = ()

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
    """The Gaussian error linear unit: exact, or with `approximate="tanh"` in its tanh form.

    It is `x * P(X <= x)` for a standard normal X, on any shape. With `inplace` it overwrites the input.

    >>> nn.GELU()(torch.tensor([-1.0, 0.0, 1.0]))
    tensor([-0.1587,  0.0000,  0.8413])
    """

    _ef_shown = ("approximate",)

    def __init__(self, approximate: str = "none", inplace: bool = False) -> None:
        super().__init__(inplace)
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace and self.approximate in _GELU_FORMS:
            return _GELU_FORMS[self.approximate](input, out=input)
        return F.gelu(move(input, input := GONE), self.approximate)


class Softplus(_Activation):
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input > threshold`."""

    _ef_shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return _softplus(input, self.beta, self.threshold, out=input)
        return F.softplus(move(input, input := GONE), self.beta, self.threshold)


class _AlongDimension(_Activation):
    _ef_shown = ("dim",)
    _ef_function: str

    def __init__(self, dim: int | None = None, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        function = getattr(F, self._ef_function)
        if self.inplace:
            return input.copy_(function(input, self.dim))
        return function(move(input, input := GONE), self.dim)


class Softmax(_AlongDimension):
    """`exp(input)`, scaled to sum to one along `dim`."""

    _ef_function = "softmax"


class LogSoftmax(_AlongDimension):
    """The logarithm of `Softmax`, computed without its underflow."""

    _ef_function = "log_softmax"


class Hardsigmoid(_Activation):
    """A straight line from 0 at -3 to 1 at 3, and flat outside."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(move(input, input := GONE), self.inplace)


class Hardswish(_Activation):
    """`input * hardsigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(move(input, input := GONE), self.inplace)


class Mish(_Activation):
    """`input * tanh(softplus(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(move(input, input := GONE), self.inplace)


class SELU(_Activation):
    """`ELU`, scaled so that it keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(move(input, input := GONE), self.inplace)


class CELU(_Activation):
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""

    _ef_shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class Threshold(_Activation):
    """`value` where `input <= threshold`, and `input` elsewhere."""

    _ef_shown = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold = threshold
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class RReLU(_Activation):
    """`LeakyReLU` whose slopes are drawn from `[lower, upper]` in training, and their mean in evaluation."""

    _ef_shown = ("lower", "upper")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower = lower
        self.upper = upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class PReLU(Module):
    """`LeakyReLU` with a learned slope: one for all, or one for each channel."""

    weight: Parameter

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self._ef_create("weight", (num_parameters,), device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return self._ef_settings("num_parameters")


class Softmin(_AlongDimension):
    """`Softmax` of `-input`."""

    _ef_function = "softmin"


class Softmax2d(Module):
    """`Softmax` over the channels of ([N,] C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected a 3D or 4D input, got shape {tuple(input.shape)}")
        return F.softmax(input, -3)


class GLU(FunctionLayer):
    """The first half along `dim`, times the sigmoid of the second."""

    _ef_function = F.glu
    _ef_arguments = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim


class Hardshrink(FunctionLayer):
    """0 within `lambd` of zero, and `input` elsewhere."""

    _ef_function = F.hardshrink
    _ef_arguments = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd


class Softshrink(FunctionLayer):
    """Each element moved towards zero by `lambd`, and no further."""

    _ef_function = F.softshrink
    _ef_arguments = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd


class Tanhshrink(FunctionLayer):
    """`input - tanh(input)`."""

    _ef_function = F.tanhshrink


class Softsign(FunctionLayer):
    """`input / (1 + abs(input))`."""

    _ef_function = F.softsign


class LogSigmoid(FunctionLayer):
    """The logarithm of `Sigmoid`, computed without its underflow."""

    _ef_function = F.logsigmoid
