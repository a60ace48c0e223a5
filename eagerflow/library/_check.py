"""`opcheck`: whether an operator does what its registrations say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import enable_grad, grad, no_grad
from eagerflow.library._operator import AUTOGRAD, COMPOSED, CustomOpDef, Packet, find, tensors_in


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_mapped(each, change) for each in value)
    return change(value) if isinstance(value, Tensor) else value


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _results(op: CustomOpDef, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    result = op(*args, **kwargs)
    return tensors_in(result if isinstance(result, tuple) else (result,))


def _require(holds: Any, op: CustomOpDef, fault: str) -> None:
    if not holds:
        raise AssertionError(f"opcheck: {op.name()} {fault}")


@no_grad()
def _schema(op: CustomOpDef, args: Any, kwargs: dict[str, Any]) -> None:
    copies, keywords = _mapped((args, kwargs), _copy)
    shared = {each._ef_memory.storage for each in _results(op, copies, keywords)}
    for argument, old, new in zip(
        op._schema.arguments, (*args, *kwargs.values()), (*copies, *keywords.values())
    ):
        for before, after in zip(tensors_in([old]), tensors_in([new])) if not argument.written else ():
            same = before.shape == after.shape and before.isclose(after, 0, 0, equal_nan=True).all()
            _require(same, op, f"wrote '{argument.name}', which its schema does not say")
            _require(after._ef_memory.storage not in shared, op, f"returned the memory of '{argument.name}'")


@no_grad()
def _shapes(op: CustomOpDef, args: Any, kwargs: dict[str, Any]) -> None:
    real, fake = (
        [(tuple(each.shape), each.dtype) for each in _results(op, *_mapped((args, kwargs), change))]
        for change in (_copy, lambda each: each.to("meta"))
    )
    _require(real == fake, op, f"gives {real}, but on the meta device {fake}")


def _has_gradient(op: CustomOpDef, args: Any, kwargs: dict[str, Any]) -> None:
    if any(each.requires_grad for each in tensors_in(args)) and not op._opaque:
        _require(op._gradient[0] or op._kernels.keys() & {AUTOGRAD, COMPOSED}, op, "has no autograd kernel")


@enable_grad()
def _backward_runs(op: CustomOpDef, args: Any, kwargs: dict[str, Any]) -> None:
    args, kwargs = _mapped((args, kwargs), _copy)
    if outputs := [each for each in _results(op, args, kwargs) if each.requires_grad]:
        inputs = [each for each in tensors_in((*args, *kwargs.values())) if each.requires_grad]
        grad(outputs, inputs, [each.new_ones(each.shape) for each in outputs], allow_unused=True)


_CHECKS = {
    "test_schema": _schema,
    "test_autograd_registration": _has_gradient,
    "test_faketensor": _shapes,
    "test_aot_dispatch_dynamic": _backward_runs,
}


def opcheck(
    op: CustomOpDef | Packet,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] = tuple(_CHECKS),
    raise_exception: bool = True,
) -> dict[str, Any]:
    """Check on copies that it writes only what it says, that its fake agrees, and that its backward runs.

    Gives "SUCCESS" or the exception for each check. `gradcheck` checks a gradient's values.
    """
    operator, names = find(op.default if isinstance(op, Packet) else op), test_utils
    names = [names] if isinstance(names, str) else names
    if unknown := set(names) - _CHECKS.keys():
        raise ValueError(f"opcheck: expected some of {list(_CHECKS)}, got {sorted(unknown)}")
    bound, outcomes = operator._schema.bind(operator.name(), args, kwargs or {}), dict[str, Any]()
    for name in names:
        try:
            _CHECKS[name](operator, *bound)
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise
            outcomes[name] = error
    return outcomes
