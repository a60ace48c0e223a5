"""Softmax and its logarithm. Their gradients keep only the output, or in half precision the input."""

from __future__ import annotations

from functools import partial

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import HALF_GRADIENTS, widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.mode import InPlace, warn
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor, wrap_dim


def _resting_like(input: Spec) -> Spec:
    """Contiguous to the user, and in memory as `input` is, if that has no gaps."""
    result = input.like()
    return result.resting(input.strides) if input.dense and result is not input else result


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE, wide_gradients=True)
def _softmax(input: Spec, dim: int) -> Spec:
    require_floating("softmax", input.dtype)
    return _resting_like(input)


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE, wide_gradients=True)
def _log_softmax(input: Spec, dim: int) -> Spec:
    require_floating("log_softmax", input.dtype)
    return _resting_like(input)


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE)
def softmax_backward(grad: Spec, result: Spec, dim: int) -> Spec:
    return _resting_like(result)


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE)
def log_softmax_backward(grad: Spec, result: Spec, dim: int) -> Spec:
    return _resting_like(result)


_softmax.gradients(input=(softmax_backward, "output", "dim"))
_log_softmax.gradients(input=(log_softmax_backward, "output", "dim"))


@softmax_backward.composition
def _(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return (grad - (grad * result).sum(dim, True)).mul(result)


@log_softmax_backward.composition
def _(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return grad - result.exp().mul(grad.sum(dim, True))


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE)
def softmax_backward_from_input(grad: Spec, input: Spec, dim: int, logarithm: bool) -> Spec:
    return _resting_like(input)


@softmax_backward_from_input.composition
def _(grad: Tensor, input: Tensor, dim: int, logarithm: bool) -> Tensor:
    forward, backward = (_log_softmax, log_softmax_backward) if logarithm else (_softmax, softmax_backward)
    return backward(widened(grad), forward(widened(input), dim), dim)


def _from_input(logarithm: bool, grad: Tensor, input: Tensor, dim: int) -> Tensor:
    return softmax_backward_from_input(grad, input, dim, logarithm)


HALF_GRADIENTS["softmax"] = partial(_from_input, False), ("input", "dim")
HALF_GRADIENTS["log_softmax"] = partial(_from_input, True), ("input", "dim")


def _chosen_dim(name: str, input: Tensor, dim: int | None) -> int:
    require_tensor(name, input)
    ndim = input._ef_memory.spec.ndim
    if dim is not None:
        return wrap_dim(name, dim, ndim)
    dim = 0 if ndim in (0, 1, 3) else 1
    warn(f"{name}: leaving out dim is deprecated; this call takes dim={dim}")
    return dim


@public()
def softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, _stacklevel: int = 3
) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. A row with NaN or +inf, or of -inf alone, gives NaN.

    The result has the input's shape, and a score of -inf gets 0. A `dtype` converts the input first.
    `cross_entropy` takes the raw scores, not this result.

    >>> F.softmax(torch.tensor([[1.0, 1.0, float("-inf")]]), dim=-1)
    tensor([[0.5000, 0.5000, 0.0000]])
    """
    dim = _chosen_dim("softmax", input, dim)
    return _softmax(move(input, input := GONE) if dtype is None else input.to(dtype), dim)


@public()
def log_softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, _stacklevel: int = 3
) -> Tensor:
    """The logarithm of `softmax`, accurate also where that underflows.

    It runs along `dim`, and keeps the input's shape. A `dtype` converts the input first. `nll_loss` takes
    its result.

    >>> F.log_softmax(torch.tensor([0.0, -200.0]), dim=0)
    tensor([   0., -200.])
    """
    dim = _chosen_dim("log_softmax", input, dim)
    return _log_softmax(move(input, input := GONE) if dtype is None else input.to(dtype), dim)
