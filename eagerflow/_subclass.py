"""Subclasses of `Tensor`, and `__torch_function__`.

Ops never look at a tensor's class. While a subclass that wants them to exists, the public functions
and methods are wrapped in a check, so other programs pay nothing.
"""

from __future__ import annotations

import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from eagerflow._core.dispatch.declaration import FUNCTIONS, tensor_attribute
from eagerflow._core.values.methods import TensorMethods
from eagerflow._core.values.tensor import Tensor, on_memory

_NAMESPACES = ("nn.functional", "linalg", "fft", "special")
_INTERNALS = ("eagerflow._", "eagerflow.autograd._")
_UNCHECKED = {"__init__", "as_subclass", "from_numpy", "is_tensor", "tensor"}
# These see the subclass, but what they call on the way does not.
_OPAQUE = {"__repr__", "__str__", "__format__", "__reduce_ex__", "__copy__", "__deepcopy__"}


class _State(threading.local):
    suspended = False


_state = _State()


@contextmanager
def _suspended() -> Iterator[None]:
    before, _state.suspended = _state.suspended, True
    try:
        yield
    finally:
        _state.suspended = before


def as_subclass(input: Tensor, cls: type) -> Tensor:
    """This tensor, with its memory and history, as an instance of `cls`."""
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"as_subclass: expected a subclass of Tensor, got {cls!r}")
    with _suspended():
        view = input.view(input.shape)
    result = on_memory(view._memory, view._node, cls)
    result._base, result._seen = view._base, view._seen
    return result


def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Tensor:
    """A leaf of class `cls` on the memory of `data`."""
    return as_subclass(data, cls).detach_().requires_grad_(require_grad)


def _converted(result: Any, cls: type) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else as_subclass(result, cls)
    if isinstance(result, GeneratorType):
        return (_converted(each, cls) for each in result)
    if isinstance(result, (tuple, list)) and any(isinstance(each, (Tensor, tuple, list)) for each in result):
        return getattr(result, "_make", type(result))([_converted(each, cls) for each in result])
    return result


def _torch_function(
    cls: type, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
) -> Any:
    """Call `func`, and give the tensors that it returns this class. Override it to intercept calls."""
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    with _suspended():
        return _converted(func(*args, **(kwargs or {})), cls)


def _gives_plain_tensors(
    cls: type, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """The `__torch_function__` of the library's own subclasses, such as `Parameter`."""
    with _suspended():
        return func(*args, **(kwargs or {}))


def _takes_part(cls: Any) -> bool:
    handler = cls.__torch_function__
    return cls is not Tensor and getattr(handler, "__func__", None) is not _gives_plain_tensors


def _collect(values: Iterable[Any], found: dict[type, Any], nested: bool = False) -> None:
    for value in values:
        if isinstance(value, Tensor):
            if _takes_part(type(value)):
                found.setdefault(type(value), value)
        elif not nested and isinstance(value, (tuple, list)):
            _collect(value, found, True)


class _Checked:
    """A function or method that first asks its arguments' classes.

    With `stands_in` it equals the bare function, which a table of handlers may already hold as a key.
    """

    def __init__(self, function: Callable[..., Any], stands_in: bool = True) -> None:
        functools.update_wrapper(self, function)
        self._function, self._stands_in = function, stands_in

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        found: dict[type, Any] = {}
        if not _state.suspended:
            _collect((*arguments, *keywords.values()), found)
        if not found:
            return self._function(*arguments, **keywords)
        # From left to right, but a class before its ancestors.
        waiting, types = list(found), tuple(found)
        while waiting:
            cls = next(each for each in waiting if sum(issubclass(other, each) for other in waiting) == 1)
            waiting.remove(cls)
            result = found[cls].__torch_function__(self, types, arguments, keywords)
            if result is not NotImplemented:
                return result
        if self._function.__name__.startswith("__"):
            return NotImplemented
        names = ", ".join(each.__name__ for each in types)
        raise TypeError(
            f"{self._function.__name__}: no implementation found in __torch_function__ of {names}"
        )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __eq__(self, other: object) -> bool:
        return other is self or (self._stands_in and other is self._function)

    def __hash__(self) -> int:
        return hash(self._function)

    def __repr__(self) -> str:
        return repr(self._function)

    def __reduce__(self) -> Any:
        name = self._function.__name__
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (_Checked, (self._function,))


def _constructed(cls: type, *arguments: Any, **keywords: Any) -> Tensor:
    """`Tensor.__new__`, which subclasses call with the data."""
    tensor: Tensor = object.__new__(cls)
    with _suspended():
        Tensor.__init__(tensor, *arguments, **keywords)
    return tensor


def _checked_methods() -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for name, value in vars(TensorMethods).items():
        if isinstance(value, property) and value.fget is not None:
            checked[name] = value.getter(_Checked(value.fget))
        elif isinstance(value, FunctionType) and name not in _UNCHECKED:
            own = value not in FUNCTIONS.values()
            checked[name] = _suspended()(value) if name in _OPAQUE else _Checked(value, own)
    return checked


def _checked_functions() -> dict[int, _Checked]:
    functions = [function for name, function in FUNCTIONS.items() if name not in _UNCHECKED]
    for namespace in _NAMESPACES:
        members = vars(importlib.import_module(f"eagerflow.{namespace}"))
        functions += [value for name, value in members.items() if not name.startswith("_")]
    return {id(each): _Checked(each) for each in functions if isinstance(each, FunctionType)}


class _Checks:
    """Keeps the checks in place for as long as any class needs them."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holders = 0
        self.bare_methods: dict[str, Any] = {}
        self.methods: dict[str, Any] = {}
        self.functions: dict[int, _Checked] = {}
        self.rebound: list[tuple[dict[str, Any], str, _Checked]] = []

    def hold_for(self, cls: type) -> None:
        with self.lock:
            self.holders += 1
            weakref.finalize(cls, self._release).atexit = False
            if self.holders == 1:
                self._install()

    def _install(self) -> None:
        if not self.functions:
            self.functions, self.methods = _checked_functions(), _checked_methods()
            self.bare_methods = {name: vars(TensorMethods)[name] for name in self.methods}
        for name, method in self.methods.items():
            tensor_attribute(name, method)
        # Every global that names a public function, so that earlier `from` imports get the check too.
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and not name.startswith(_INTERNALS):
                members = vars(module)
                found = [(key, self.functions.get(id(value))) for key, value in list(members.items())]
                checked = {key: check for key, check in found if check is not None}
                members.update(checked)
                self.rebound += [(members, key, check) for key, check in checked.items()]

    def _release(self) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                for name, method in self.bare_methods.items():
                    tensor_attribute(name, method)
                while self.rebound:
                    members, key, check = self.rebound.pop()
                    if members.get(key) is check:
                        members[key] = check._function


_checks = _Checks()


def _adopt(cls: Any, /, **keywords: Any) -> None:
    super(TensorMethods, cls).__init_subclass__(**keywords)
    if cls.__module__.partition(".")[0] == "eagerflow":
        cls.__torch_function__ = classmethod(_gives_plain_tensors)
    elif _takes_part(cls):
        _checks.hold_for(cls)
        tensor_attribute("__new__", staticmethod(_constructed))


tensor_attribute("as_subclass", as_subclass)
tensor_attribute("_make_subclass", staticmethod(_make_subclass))
tensor_attribute("__torch_function__", classmethod(_torch_function))
tensor_attribute("__init_subclass__", classmethod(_adopt))
for _existing in Tensor.__subclasses__():
    _adopt(_existing)
