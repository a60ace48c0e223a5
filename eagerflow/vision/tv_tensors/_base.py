"""A kind of tensor that most operations forget."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import eagerflow as ef
from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor

_Kind = TypeVar("_Kind", bound="TVTensor")
_KEEP_THE_KIND = ("clone", "to", "detach", "requires_grad_", "pin_memory")
_always_keep_the_kind = False


def set_return_type(return_type: str) -> contextlib.AbstractContextManager[Any]:
    """Whether operations on these tensors give a "Tensor" or a "TVTensor": from now on, or in a `with`."""
    global _always_keep_the_kind
    if return_type.lower() not in ("tensor", "tvtensor"):
        raise ValueError(f"set_return_type: return_type must be 'TVTensor' or 'Tensor', got {return_type!r}")
    before, _always_keep_the_kind = _always_keep_the_kind, return_type.lower() == "tvtensor"
    restore = contextlib.ExitStack()
    restore.callback(set_return_type, "TVTensor" if before else "Tensor")
    return restore


def wrap(wrappee: Tensor, *, like: _Kind, **kwargs: Any) -> _Kind:
    """`wrappee`, uncopied, with the class and the metadata of `like`. Keywords replace the metadata."""
    wrapped: Any = wrappee.as_subclass(type(like))
    for name in like._ef_metadata:
        setattr(wrapped, name, kwargs.get(name, getattr(like, name)))
    return wrapped


def _first_of(cls: type, values: Sequence[Any]) -> Any:
    nested = (each for value in values for each in (value if isinstance(value, (tuple, list)) else [value]))
    return next((each for each in nested if isinstance(each, cls)), None)


def _wrapped(result: Any, like: TVTensor) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, type(like)) else wrap(result, like=like)
    if type(result) in (tuple, list):
        return type(result)(_wrapped(each, like) for each in result)
    return result


class TVTensor(Tensor):
    """The base of the kinds. Only `clone`, `to`, `detach`, `pin_memory` and writes in place keep the kind."""

    _ef_metadata: tuple[str, ...] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def _to_tensor(
        data: Any, dtype: Any = None, device: Any = None, requires_grad: bool | None = None
    ) -> Tensor:
        tensor = ef.as_tensor(data, dtype=dtype, device=device)
        return (
            tensor
            if requires_grad in (None, tensor.requires_grad)
            else tensor.detach().requires_grad_(requires_grad)
        )

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if not all(issubclass(cls, each) or issubclass(each, TVTensor) for each in types):
            return NotImplemented
        with switched(subclasses_see=False):
            result = func(*args, **(kwargs or {}))
            if _always_keep_the_kind:
                return _wrapped(result, _first_of(cls, [*args, *(kwargs or {}).values()]))
            if getattr(func, "__name__", "") in _KEEP_THE_KIND and args and isinstance(args[0], TVTensor):
                return _wrapped(result, args[0])
            return result

    def __repr__(self) -> str:
        details = "".join(f", {name}={getattr(self, name)}" for name in self._ef_metadata)
        with switched(subclasses_see=False):
            values = super().__repr__().removeprefix("tensor(")[:-1]
        opening = f"{type(self).__name__}("
        return (
            opening + values.replace("\n" + " " * len("tensor("), "\n" + " " * len(opening)) + f"{details})"
        )
