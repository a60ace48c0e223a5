"""Unpickling: trustingly, or with every call, write and hash that the file asks for checked first."""

from __future__ import annotations

import _compat_pickle
import argparse
import codecs
import contextlib
import pickle
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from eagerflow._core.values.device import device, layout
from eagerflow._core.values.spec import Size
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.tensor_types import TensorType
from eagerflow._ops.reduce.sort import RANKED, Ranked
from eagerflow.autograd import Variable
from eagerflow.nn import Module, Parameter
from eagerflow.serialization import _arrays, _modules, _old_tensors, _tensors
from eagerflow.serialization._allowed import allowed_by_name
from eagerflow.serialization._names import (
    STORAGE_CLASSES,
    constant,
    counterpart,
    dtype_named,
    is_ours,
    layout_named,
)
from eagerflow.serialization._old_modules import ThnnBackend
from eagerflow.serialization._source import CheckpointError, Source

_STANDARD: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch
_DICTS = (dict, OrderedDict, defaultdict, Counter)
_KEY_DEPTH = 100  # hashing a tuple recurses in C, with no limit
_WORK_PER_BYTE = 64


def _ranking(cls: Any) -> Any:
    def rebuild(pair: Any, _: Any) -> Ranked:
        return cls(_tensors.expect(pair, tuple))

    return rebuild


_RANKINGS = {f"torch.return_types.{name}": _ranking(cls) for name, cls in RANKED.items()}


# What PyTorch's names mean, whatever the mode.
_TORCH: dict[str, Any] = {
    **_tensors.REBUILDERS,
    **{
        f"{package}.{cls}": _tensors.StorageClass(name)
        for name, cls in STORAGE_CLASSES.items()
        for package in ("torch", "torch.cuda")
    },
    "torch.storage.UntypedStorage": _tensors.StorageClass("uint8"),
    "torch.torch_version.TorchVersion": str,
    "torch.serialization._get_layout": layout_named,
    "torch.nn.backends.thnn._get_thnn_function_backend": ThnnBackend,
    **_RANKINGS,
}
_CHECK_THEIR_ARGUMENTS = set(
    map(id, (*_tensors.REBUILDERS.values(), *_arrays.REBUILDERS.values(), layout_named, *_RANKINGS.values()))
)
_PLAIN_TYPES = (*_DICTS, list, set, frozenset, int, float, complex, bytes, bytearray, slice, range)
_SAFE: dict[str, Any] = {
    **_TORCH,
    **_arrays.REBUILDERS,
    **{f"{each.__module__}.{each.__name__}": each for each in (*_PLAIN_TYPES, np.dtype, np.ndarray)},
    "_codecs.encode": codecs.encode,
    "argparse.Namespace": argparse.Namespace,
}


def _python3_name(module: str, name: str) -> tuple[str, str]:
    renamed = _compat_pickle.IMPORT_MAPPING.get(module, module), name
    return _compat_pickle.NAME_MAPPING.get((module, name), renamed)


def _constant(module: str, name: str) -> Any:
    """PyTorch finds a memory format as `torch.NAME` in any module that has imported torch."""
    if name.startswith("torch.") or module in ("torch", "eagerflow"):
        return constant(name.removeprefix("torch."))
    return None


def _shown(name: str) -> str:
    return name if name.isprintable() and len(name) < 200 else repr(name[:200])


def _opcodes(table: dict[int, Any], *codes: bytes) -> Callable[[Any], Any]:
    """Make a method handle these opcodes. It receives the standard handler."""

    def register(method: Any) -> Any:
        for code in codes:
            table[code[0]] = lambda self, standard=_STANDARD[code[0]]: method(self, standard)
        return method

    return register


class Trusting(pickle._Unpickler):
    """Runs whatever the file says, with `torch` meaning eagerflow."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_STANDARD)
    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]
    read: Callable[[int], bytes]

    def __init__(self, source: Source, find: Callable[[str, str], Any] | None = None, **options: Any) -> None:
        super().__init__(source, **{"encoding": "utf-8", **options})
        self.find_foreign = find or super().find_class

    def find_class(self, module: str, name: str) -> Any:
        if (found := _constant(module, name)) is not None:
            return found
        if not is_ours(module):
            return self.find_foreign(module, name)
        dotted = f"{module}.{name}"
        found = _TORCH.get(dotted) or _modules.STAND_INS.get(dotted) or counterpart(module, name)
        if found is not None:
            return found
        if module.startswith("eagerflow"):
            return self.find_foreign(module, name)
        if module.startswith("torchvision"):
            with contextlib.suppress(ImportError, AttributeError):
                return self.find_foreign(module, name)
        raise CheckpointError(f"the file needs {_shown(f'{module}.{name}')}, which eagerflow lacks")

    def _build(self) -> None:
        if isinstance(self.stack[-2], Module):
            self.stack[-1] = _modules.state_from_file(*self.stack[-2:])
        if _old_tensors.finish(*self.stack[-2:]):
            self.stack.pop()
        else:
            _STANDARD[pickle.BUILD[0]](self)

    dispatch[pickle.BUILD[0]] = _build

    @_opcodes(dispatch, pickle.REDUCE, pickle.NEWOBJ)
    def _on_call(self, standard: Any) -> None:
        if (tensor := _old_tensors.begun(*self.stack[-2:])) is None:
            standard(self)
        else:
            self.stack[-2:] = [tensor]


class Guarded(Trusting):
    """Builds plain data, tensors, arrays and what the user allowed, with work in proportion to the file."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_STANDARD)

    def __init__(self, source: Source, **options: Any) -> None:
        super().__init__(source, **options)
        self.allowed = allowed_by_name()
        self.trusted = {id(each) for each in self.allowed.values()}
        self.found: dict[tuple[str, str], Any] = {}
        self.budget = _WORK_PER_BYTE * source.size + (1 << 16)

    def lookup(self, module: str, name: str) -> Any:
        """What a name means, or None if it is not allowed. It imports nothing but eagerflow's own."""
        dotted = ".".join(_python3_name(module, name))
        found = _SAFE.get(dotted, self.allowed.get(dotted, _constant(module, name)))
        if found is not None or not is_ours(module):
            return found
        found = counterpart(module, name) if name.isidentifier() else None
        harmless = isinstance(found, TensorType) or any(
            found is each for each in (Size, device, layout, Tensor, Parameter, Variable)
        )
        return found if harmless or id(found) in self.trusted else None

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.found:
            self.found[module, name] = self.lookup(module, name)
        if (found := self.found[module, name]) is not None:
            return found
        known = f"{module}.{name}" in _modules.STAND_INS or not (is_ours(module) and name.isidentifier())
        if not known and counterpart(module, name) is None:
            raise CheckpointError(f"the file needs {_shown(f'{module}.{name}')}, which eagerflow lacks")
        raise CheckpointError(
            f"the file refers to {_shown('.'.join(_python3_name(module, name)))}, which could run code, so "
            "weights_only=True refuses it. If you trust the file, allow that name with "
            "eagerflow.serialization.safe_globals([...]), or pass weights_only=False"
        )

    def _spend(self, values: Iterable[Any], levels: int = _KEY_DEPTH) -> None:
        """Pay for hashing or copying these. The memo lets a few bytes stand for a vast tuple."""
        if not levels:
            raise CheckpointError(f"the file nests tuples more than {_KEY_DEPTH} deep in a key or a call")
        for value in values:
            sized = isinstance(value, (str, bytes, bytearray, list, dict, set, frozenset))
            self.budget -= 1 + (len(value) if sized else value.bit_length() // 8 if type(value) is int else 0)
            if self.budget < 0:
                raise CheckpointError("the file asks for far more work than its size explains")
            if isinstance(value, tuple):
                self._spend(value, levels - 1)
            elif isinstance(value, (slice, range)):
                self._spend((value.start, value.stop, value.step), levels - 1)

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        self._spend(arguments)
        first, kinds = arguments[0] if arguments else None, tuple(map(type, arguments))
        if function is np.dtype:
            return _arrays.begin_dtype(*arguments)
        if id(function) in _CHECK_THEIR_ARGUMENTS:
            return function(*arguments)
        if (tensor := _old_tensors.begun(function, arguments)) is not None:
            return tensor
        if function is OrderedDict and kinds == (list,):  # from Python 2
            sound = all(type(pair) in (list, tuple) for pair in first or ())
            self._spend(pair[0] for pair in first or () if sound)
        elif any(function is each for each in (set, frozenset, Size)) and kinds in ((list,), (tuple,)):
            self._spend(first or ())
            sound = True
        elif function is codecs.encode:
            sound = kinds == (str, str) and arguments[1] in ("latin1", "latin-1")
        elif function is defaultdict:
            sound = not kinds or (kinds == (type,) and first in _PLAIN_TYPES)
        elif function is slice or function is range:
            sound = all(kind in (int, type(None)) for kind in kinds)
        else:
            sound = any(function is each and kinds in forms for each, forms in _SIGNATURES.items())
        if not sound and id(function) not in self.trusted:
            name = function.__name__ if isinstance(function, type) else f"a {type(function).__name__}"
            raise CheckpointError(
                f"the file is damaged or unsafe: it calls {name} in a way that is not allowed"
            )
        return function(*arguments)

    def create(self, cls: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if id(cls) in self.trusted and cls is not Variable:
            return cls.__new__(cls, *arguments, **keywords)
        return self.call(cls, arguments)

    def build(self, target: Any, state: Any) -> None:
        self._spend([state])
        if type(target) is _arrays.Unfinished and type(state) is tuple:
            value = self.stack[-1] = target.finish(*target.arguments, *state)
            self.memo.update(dict.fromkeys(target.memo_keys, value))
        elif id(type(target)) in self.trusted:
            self.stack.append(state)
            self._build()
        elif type(target) in (OrderedDict, argparse.Namespace) and type(state) is dict:
            if any(type(name) is not str or hasattr(type(target), name) for name in state):
                raise CheckpointError(f"the file replaces a method of a {type(target).__name__}")
            vars(target).update(state)
        elif not _old_tensors.finish(target, state):
            raise CheckpointError(f"the file is damaged or unsafe: it alters a {type(target).__name__}")

    def check_container(self, target: Any) -> None:
        if type(target) not in (*_DICTS, list, set) and id(type(target)) not in self.trusted:
            raise CheckpointError(
                f"the file is damaged or unsafe: it adds items to a {type(target).__name__}"
            )

    def _pop_arguments(self) -> tuple[Any, ...]:
        if type(arguments := self.stack.pop()) is not tuple:
            raise CheckpointError("the file is damaged: a call's arguments are no tuple")
        return arguments

    @_opcodes(dispatch, pickle.REDUCE)
    def _on_reduce(self, _: Any) -> None:
        arguments = self._pop_arguments()
        self.stack[-1] = self.call(self.stack[-1], arguments)

    @_opcodes(dispatch, pickle.NEWOBJ, pickle.NEWOBJ_EX)
    def _on_new(self, standard: Any) -> None:
        keywords = self.stack.pop() if standard is _STANDARD[pickle.NEWOBJ_EX[0]] else {}
        arguments = self._pop_arguments()
        self.stack[-1] = self.create(self.stack[-1], arguments, keywords)

    @_opcodes(dispatch, pickle.BUILD)
    def _on_build(self, _: Any) -> None:
        state = self.stack.pop()
        self.build(self.stack[-1], state)

    @_opcodes(dispatch, pickle.APPEND)
    def _on_append(self, standard: Any) -> None:
        self.check_container(self.stack[-2])
        standard(self)

    @_opcodes(dispatch, pickle.APPENDS)
    def _on_appends(self, standard: Any) -> None:
        self.check_container(self.metastack[-1][-1])
        standard(self)

    @_opcodes(dispatch, pickle.SETITEM)
    def _on_set_item(self, standard: Any) -> None:
        self._check_keys(self.stack[-3], [self.stack[-2]])
        standard(self)

    @_opcodes(dispatch, pickle.SETITEMS)
    def _on_set_items(self, standard: Any) -> None:
        self._check_keys(self.metastack[-1][-1], self.stack[::2])
        standard(self)

    @_opcodes(dispatch, pickle.ADDITEMS)
    def _on_add_items(self, standard: Any) -> None:
        self._check_keys(self.metastack[-1][-1], self.stack)
        standard(self)

    def _check_keys(self, target: Any, keys: list[Any]) -> None:
        self.check_container(None if type(target) is list else target)  # a slice could double a list
        self._spend(key for key in keys if type(key) is not str)

    @_opcodes(dispatch, pickle.DICT, pickle.FROZENSET)
    def _on_collection(self, standard: Any) -> None:
        self._spend(self.stack)
        standard(self)

    @_opcodes(dispatch, pickle.BINPUT, pickle.LONG_BINPUT, pickle.MEMOIZE)
    def _on_memoize(self, standard: Any) -> None:
        standard(self)
        if type(self.stack[-1]) is _arrays.Unfinished:
            self.stack[-1].memo_keys[:] = [next(reversed(self.memo))]

    @_opcodes(dispatch, pickle.BYTEARRAY8)
    def _on_bytearray(self, _: Any) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    @_opcodes(dispatch, pickle.INST, pickle.OBJ, pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.PERSID)
    def _on_obsolete(self, _: Any) -> None:
        raise CheckpointError(
            "the file is damaged, or has an old pickle opcode that needs weights_only=False"
        )


# The argument types with which a file may call each plain class.
_SIGNATURES: dict[type, list[tuple[type, ...]]] = {
    **{each: [()] for each in (OrderedDict, set, frozenset, bytes, argparse.Namespace, ThnnBackend)},
    Counter: [(), (dict,)],
    bytearray: [(), (bytes,)],
    complex: [(float, float)],
    str: [(str,)],
    device: [(str,), (str, int)],
    layout: [(int,)],
}


class _Inert:
    """Takes the place of any object in a survey."""

    def _drop(self, *_: Any) -> None:
        pass

    __setitem__ = append = extend = add = _drop


class Survey(Guarded):
    """Reads a pickle without calling anything, to learn where it ends and what it refers to."""

    def __init__(self, source: Source) -> None:
        super().__init__(source, encoding="latin1")
        self.unsafe: set[str] = set()
        self.itemsizes: dict[str, int] = {}
        self.trusted.add(id(_Inert))

    def find_class(self, module: str, name: str) -> Any:
        if (found := self.lookup(module, name)) is None:
            self.unsafe.add(".".join(_python3_name(module, name)))
        return found if isinstance(found, _tensors.StorageClass) else _Inert()

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        return _Inert()

    def build(self, target: Any, state: Any) -> None:
        pass

    def persistent_load(self, identity: Any) -> Any:
        match identity:
            case (_, _tensors.StorageClass(dtype_name), str(key), *_):
                self.itemsizes.setdefault(key, dtype_named(dtype_name).itemsize)
        return _Inert()
