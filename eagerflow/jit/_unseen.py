"""What function modes do not see, such as `Tensor.shape`, handed to the recorder while any thread has one."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from eagerflow._core.locks import new_lock
from eagerflow._core.mode import current_mode
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import Function

RECORDER = "jit"  # its name among the interpreters
_PROPERTIES = ("shape", "dtype", "device", "ndim", "nbytes", "itemsize", "is_cuda", "is_cpu", "grad")
_METHODS = ("size", "stride", "dim", "ndimension", "numel", "nelement", "element_size", "storage_offset")
_len, _apply = len, vars(Function)["apply"]
_lock, _recorders = new_lock(reentrant=False), 0


def _recorder() -> Any:
    recorder = current_mode().entered.get(RECORDER)
    return recorder if recorder is not None and recorder.is_on else None


def _asking(name: str, original: Callable[..., Any], is_method: bool) -> Callable[..., Any]:
    def ask(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        answer = original(tensor, *args, **kwargs)
        if (recorder := _recorder()) is None:
            return answer
        return recorder.fact(tensor, name, (*args, *kwargs.values()) if is_method else None, answer)

    return ask


def _length(value: Any, /) -> Any:
    """The built-in one would turn a symbol into an `int`."""
    if isinstance(value, Tensor) and type(value).__len__ is _rows and _recorder() is not None:
        return _rows(value)
    return _len(value)


def _rows(tensor: Tensor) -> Any:
    return tensor.size(0) if tensor._ef_memory.spec.ndim else super(Tensor, tensor).__len__()


def _requires_grad_(tensor: Tensor, requires_grad: bool = True) -> Any:
    if (recorder := _recorder()) is not None:
        return recorder.call("call_method", "requires_grad_", _requires_grad_, (tensor, requires_grad), {})
    return super(Tensor, tensor).requires_grad_(requires_grad)


def _applied(cls: Any, *args: Any, **kwargs: Any) -> Any:
    apply, recorder = _apply.__get__(None, cls), _recorder()
    return apply(*args, **kwargs) if recorder is None else recorder.call_python(apply, args, kwargs)


def _property(name: str) -> property:
    original = getattr(Tensor, name)
    return property(_asking(name, original.__get__, False), original.__set__, original.__delete__)


_PATCHES: dict[str, Any] = {name: _property(name) for name in _PROPERTIES}
_PATCHES |= {name: _asking(name, getattr(Tensor, name), True) for name in _METHODS}
_PATCHES |= {"__len__": _rows, "requires_grad_": _requires_grad_}


@contextmanager
def shown_to_recorders() -> Iterator[None]:
    """Nothing of this slows a program that is not being recorded."""
    global _recorders
    with _lock:
        _recorders += 1
    try:
        with _lock:
            for name, patch in _PATCHES.items():
                setattr(Tensor, name, patch)
            builtins.len, Function.apply = _length, classmethod(_applied)  # type: ignore[assignment]
        yield
    finally:
        with _lock:
            _recorders -= 1
            if not _recorders:
                builtins.len, Function.apply = _len, _apply  # type: ignore[method-assign]
                for name in _PATCHES.keys() & vars(Tensor).keys():
                    delattr(Tensor, name)
