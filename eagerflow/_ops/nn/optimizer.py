"""Optimizer steps. One call updates all the parameters of a group, so that its overhead is paid once.

Each rule is a formula for one parameter, with a functor in kernels/common/updates.h. Its op takes the
number of options, the number of counters, the width of a row, the options, and then the rows, flat.
A row is a parameter, its counters (one number each, such as the step), its buffers, and its gradient.
A sum of squares that float32 lacks the range for is stored as minus its root.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from eagerflow._core.dispatch.declaration import OpFunction, op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import resolved
from eagerflow._core.mode import InPlace, switched
from eagerflow._core.values.dtype import bfloat16, finfo, float16, float32, float64
from eagerflow._core.values.spec import Operand, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.complex import view_as_real

_T = TypeVar("_T")
Options: TypeAlias = Sequence[float]
LEAST_ORDINARY_EPS = 1e-16  # a smaller one lets a step show what the squares lose to underflow


def _rows(flat: Sequence[_T], width: int) -> Iterator[Sequence[_T]]:
    return (flat[start : start + width] for start in range(0, len(flat), width))


def _check_row(name: str, counters: int, param: Spec, *others: Spec) -> None:
    if not param.dtype.is_floating_point and not param.dtype.is_complex:
        raise RuntimeError(f"{name}: expected floating-point parameters, got {param.dtype}")
    for each in others[:counters]:
        if each.numel != 1 or each.is_number:
            raise RuntimeError(f"{name}: expected the step to be a tensor of one element, got {each.shape}")
    for each in others[counters:]:
        kept_wide = each.dtype is float32 and param.dtype in (float16, bfloat16)
        if each.shape != param.shape or not (each.dtype is param.dtype or kept_wide) or each.is_number:
            raise RuntimeError(
                f"{name}: a parameter has shape {param.shape} and dtype {param.dtype}, but its gradient or "
                f"optimizer state has {each.shape} and {each.dtype}; make a new optimizer for a changed model"
            )


def _all_but_gradients(arguments: Sequence[Any]) -> list[int]:
    first, width = 3 + arguments[0], arguments[2]
    return [at for at in range(first, len(arguments)) if (at - first + 1) % width]


def read_squares(stored: Tensor) -> Tensor:
    """The values that a buffer of squares stands for, in float64."""
    wide = stored.double()
    return wide.square().where(wide < 0, wide)


def store_squares(values: Tensor, before: Any, eps: float) -> Tensor:
    """float64 squares in float32, by the rule of `wide_step` in kernels/common/updates.h."""
    lost = values.float().isinf()
    if eps < LEAST_ORDINARY_EPS:
        coarse = values.minimum((values - before).abs()) < 2.0**-137
        lost |= coarse & (values > 0) & (values < finfo(float32).tiny)
    return values.sqrt().neg().where(lost, values).float()


def _run_widened(
    formula: Callable[..., None], options: Options, row: Sequence[Tensor], squares: Sequence[int], eps: float
) -> None:
    """A step in at least float32, and in float64 if the row has `squares` at some positions."""
    squares = [at for at in squares if at < len(row) - 1 and row[0].dtype is not float64]
    wide = [each.double() if squares else widened(each) for each in row]
    for at in squares:
        wide[at] = read_squares(row[at])
    formula(options, *wide)
    for at in squares:
        wide[at] = store_squares(wide[at], read_squares(row[at]), eps)
    _write_back(row, wide)


def _write_back(row: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    for given, result in zip(row[:-1], results):
        if result is not given:
            given.copy_(result)


def _squaring(*squares: int, eps: int) -> Callable[[Callable[..., None]], OpFunction]:
    """`_rule`, given the positions of sums of squares in a row, and that of eps among the options."""
    return functools.partial(_rule, squares=squares, eps=eps)


def _rule(formula: Callable[..., None], squares: Sequence[int] = (), eps: int = 0) -> OpFunction:
    """The op of `formula(options, *row)`."""
    name = formula.__name__

    @op(
        InPlace.NON_RESTRICTING,
        Kind.OPAQUE,
        name=name,
        writes=_all_but_gradients,
        on_complex=OnComplex.AS_WRITTEN,
    )
    def update(options: int, counters: int, width: int, *operands: Operand) -> None:
        for row in _rows(operands[options:], width):
            _check_row(name, counters, *row)

    @update.composition
    def composed(options: int, counters: int, width: int, *operands: Any) -> None:
        if len(operands) > options + width:  # a parameter that no kernel takes leaves the others fused
            for row in _rows(operands[options:], width):
                update(options, counters, width, *operands[:options], *row)
        elif operands[options].dtype.is_complex:  # the two parts are independent parameters
            given = [each.detach() for each in operands[options:]]
            row = [resolved(each) for each in given]
            parts = [view_as_real(each) if each.dtype.is_complex else each for each in row]
            update(options, counters, width, *operands[:options], *parts)
            _write_back(given, row)
        else:
            with switched(grad_enabled=False):
                _run_widened(formula, operands[:options], operands[options:], squares, operands[eps])

    return update


def _direction(param: Tensor, grad: Tensor, weight_decay: float, maximize: float) -> Tensor:
    grad = -grad if maximize else grad
    return grad.add(param, alpha=weight_decay) if weight_decay else grad


def _mean(state: Tensor, value: Tensor, rate: float) -> Tensor:
    return state.mul_(rate).add_(value, alpha=1 - rate)


def _mean_square(state: Tensor, value: Tensor, rate: float) -> Tensor:
    return state.mul_(rate).addcmul_(value, value, value=1 - rate)


def _advance(step: Tensor) -> float:
    return float(step.add_(1))


class _Moments(NamedTuple):
    """What Adam, NAdam and RAdam share: weight decay of either kind, and the two moments."""

    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    decoupled: float
    maximize: float

    def accumulate(self, param: Tensor, average: Tensor, square: Tensor, grad: Tensor) -> Tensor:
        if self.decoupled and self.weight_decay:
            param.mul_(1 - self.lr * self.weight_decay)
        grad = _direction(param, grad, 0 if self.decoupled else self.weight_decay, self.maximize)
        _mean(average, grad, self.beta1)
        _mean_square(square, grad, self.beta2)
        return grad

    def scale(self, square: Tensor, count: float) -> Tensor:
        return square.sqrt().div(math.sqrt(1 - self.beta2**count)).add(self.eps)


def sgd_formula(options: Options, param: Tensor, *rest: Tensor) -> None:
    """It serves sparse tensors too."""
    lr, momentum, dampening, weight_decay, nesterov, maximize = options
    *buffers, grad = rest
    grad = _direction(param, grad, weight_decay, maximize)
    for buffer in buffers:
        buffer.mul_(momentum).add_(grad, alpha=1 - dampening)
        grad = grad.add(buffer, alpha=momentum) if nesterov else buffer
    param.add_(grad, alpha=-lr)


@_rule
def sgd_update(options: Options, *row: Tensor) -> None:
    sgd_formula(options, *row)


@_squaring(3, 4, eps=3)
def adam_update(options: Options, param: Tensor, step: Tensor, *rest: Tensor) -> None:
    moments, count = _Moments(*options), _advance(step)
    average, square, *peaks, grad = rest
    moments.accumulate(param, average, square, grad)
    for peak in peaks:
        square = peak.copy_(peak.maximum(square))
    param.addcdiv_(average, moments.scale(square, count), value=-moments.lr / (1 - moments.beta1**count))


@_squaring(4, eps=3)
def nadam_update(options: Options, param: Tensor, step: Tensor, mu_product: Tensor, *rest: Tensor) -> None:
    moments, momentum_decay, count = _Moments(*options[:-1]), options[-1], _advance(step)
    average, square, grad = rest
    grad = moments.accumulate(param, average, square, grad)
    mu, following = (moments.beta1 * (1 - 0.96 ** (at * momentum_decay) / 2) for at in (count, count + 1))
    product, scale = float(mu_product.mul_(mu)), moments.scale(square, count)
    param.addcdiv_(grad, scale, value=-moments.lr * (1 - mu) / (1 - product))
    param.addcdiv_(average, scale, value=-moments.lr * following / (1 - product * following))


@_squaring(3, eps=3)
def radam_update(options: Options, param: Tensor, step: Tensor, *rest: Tensor) -> None:
    moments, count = _Moments(*options), _advance(step)
    average, square, grad = rest
    moments.accumulate(param, average, square, grad)
    step_size, left = moments.lr / (1 - moments.beta1**count), moments.beta2**count
    limit = 2 / (1 - moments.beta2) - 1
    length = limit - 2 * count * left / (1 - left)
    if length > 5:
        ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        param.addcdiv_(
            average, square.sqrt().add(moments.eps), value=-step_size * (ratio * (1 - left)) ** 0.5
        )
    else:
        param.add_(average, alpha=-step_size)


@_rule
def adamax_update(options: Options, param: Tensor, step: Tensor, *rest: Tensor) -> None:
    lr, beta1, beta2, eps, weight_decay, maximize = options
    average, peak, grad = rest
    grad = _direction(param, grad, weight_decay, maximize)
    peak.copy_(peak.mul(beta2).maximum(grad.abs().add(eps)))
    param.addcdiv_(_mean(average, grad, beta1), peak, value=-lr / (1 - beta1 ** _advance(step)))


@_squaring(2, eps=2)
def rmsprop_update(options: Options, param: Tensor, step: Tensor, square: Tensor, *rest: Tensor) -> None:
    lr, alpha, eps, weight_decay, momentum, centered, maximize = options
    *buffers, grad = rest
    _advance(step)
    grad = _direction(param, grad, weight_decay, maximize)
    variance = _mean_square(square, grad, alpha)
    if centered:
        least = variance * finfo(variance.dtype).eps  # rounding may make the difference negative
        variance = (variance - _mean(buffers.pop(), grad, alpha).square()).maximum(least)
    grad = grad / variance.sqrt().add(eps)
    for buffer in buffers:
        grad = buffer.mul_(momentum).add_(grad)
    param.add_(grad, alpha=-lr)


@_squaring(2, eps=2)
def adagrad_update(options: Options, param: Tensor, step: Tensor, total: Tensor, grad: Tensor) -> None:
    lr, lr_decay, eps, weight_decay, maximize = options
    grad = _direction(param, grad, weight_decay, maximize)
    scale = total.addcmul_(grad, grad).sqrt().add(eps)
    param.addcdiv_(grad, scale, value=-lr / (1 + (_advance(step) - 1) * lr_decay))


@_squaring(2, 3, eps=2)
def adadelta_update(options: Options, param: Tensor, step: Tensor, *rest: Tensor) -> None:
    lr, rho, eps, weight_decay, maximize = options
    square, delta_square, grad = rest
    _advance(step)
    grad = _direction(param, grad, weight_decay, maximize)
    delta = grad / _mean_square(square, grad, rho).add(eps).sqrt() * delta_square.add(eps).sqrt()
    _mean_square(delta_square, delta, rho)
    param.add_(delta, alpha=-lr)


@_rule
def asgd_update(options: Options, param: Tensor, step: Tensor, *rest: Tensor) -> None:
    lr, lambd, alpha, t0, weight_decay, maximize = options
    eta, mu, average, grad = rest
    count, rate, weight = _advance(step), float(eta), float(mu)
    grad = _direction(param, grad, weight_decay, maximize)
    param.mul_(1 - lambd * rate).add_(grad, alpha=-rate)
    average.copy_(param if weight == 1 else average.lerp(param, weight))
    eta.fill_(lr / (1 + lambd * lr * count) ** alpha)
    mu.fill_(1 / max(1, count - t0))


@_rule
def rprop_update(options: Options, param: Tensor, step: Tensor, *rest: Tensor) -> None:
    shrink, grow, smallest, largest, maximize = options
    previous, size, grad = rest
    _advance(step)
    grad = _direction(param, grad, 0, maximize)
    agreement = grad * previous.sign()
    scaled = size.mul(grow).where(agreement > 0, size.mul(shrink).where(agreement < 0, size))
    size.copy_(scaled.clamp(smallest, largest))
    previous.copy_(grad.masked_fill(agreement < 0, 0))
    param.addcmul_(previous.sign(), size, value=-1)
