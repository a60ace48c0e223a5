"""Pickling in PyTorch's vocabulary, with the tensors' bytes left out."""

from __future__ import annotations

import functools
import pickle
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

from eagerflow._core.values.dtype import dtype
from eagerflow._core.values.spec import Size
from eagerflow._core.values.storage import Mirror, Unstrided
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interop.pickling import attributes_of
from eagerflow._interop.quantized import Constant
from eagerflow._ops.pointwise.casts import memory_format
from eagerflow.nn import Module, Parameter
from eagerflow.serialization import _modules
from eagerflow.serialization._names import STORAGE_CLASSES, Absent, Name, is_layout, public_name
from eagerflow.serialization._records import Plan, Record, Saved

_ALIKE = 256  # the most kinds of tensor whose opcodes are kept
_PLAIN = frozenset((int, float, bool, str, tuple, list, dict, type(None)))
_NO_HOOKS = Name("collections", "OrderedDict").encoded() + pickle.EMPTY_TUPLE + pickle.REDUCE
_REBUILD_META = Name("torch._utils", "_rebuild_meta_tensor_no_storage")
_REBUILD_SPARSE = Name("torch._utils", "_rebuild_sparse_tensor")
_REBUILD_SUBCLASS = Name("torch._tensor", "_rebuild_from_type_v2")
_NAMES: dict[type, Name] = {
    Parameter: Name("torch.nn.parameter", "Parameter"),
    **{cls: Name(*name.rsplit(".", 1)) for name, cls in _modules.STAND_INS.items()},
}


@dataclass
class _Later:
    """A value that is known only once every tensor has been seen."""

    encode: Callable[[], bytes]


def _encoded(value: Any) -> bytes:
    """The opcodes that push a plain value and leave the memo alone. Bytes are opcodes already."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, Name):
        return value.encoded()
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(map(_encoded, value)) + pickle.TUPLE
    if isinstance(value, str):
        return pickle.BINUNICODE + len(value).to_bytes(4, "little") + value.encode("ascii")
    return pickle.dumps(value, 2)[2:-1]


@functools.cache
def _rebuilder_of(kind: dtype | None) -> bytes:
    return Name("torch._utils", f"_rebuild_tensor_v{2 if kind else 3}").encoded()


def _rebuilder(window: Saved) -> bytes:
    return _rebuilder_of(window.record.dtype)


@functools.lru_cache(_ALIKE)
def _around_key(
    stored: dtype | None, numel: int, own: dtype, mirrored: bool, legacy: bool, *placement: Any
) -> tuple[bytes, bytes]:
    """A tensor's arguments before its storage's key and after it, which many tensors share."""
    # PyTorch's reader of the older format fails on an untyped storage.
    untyped = Name("torch", "ByteStorage") if legacy else Name("torch.storage", "UntypedStorage")
    kind = Name("torch", STORAGE_CLASSES[stored._name]) if stored else untyped
    after = ["cpu", numel, *[None] * legacy, pickle.TUPLE + pickle.BINPERSID, *placement, _NO_HOOKS]
    if not stored:
        after.append(Name("torch", own._name))
    if mirrored:
        flag = _encoded("conj" if own.is_complex else "neg")
        after.append(pickle.EMPTY_DICT + flag + pickle.NEWTRUE + pickle.SETITEM)
    before = 2 * pickle.MARK + _encoded("storage") + kind.encoded()
    return before, b"".join(map(_encoded, after)) + pickle.TUPLE


def _arguments(window: Saved, requires_grad: bool, mirrored: bool, legacy: bool) -> bytes:
    record = window.record
    placement = window.start // window.dtype.itemsize, window.shape, window.strides, requires_grad
    before, after = _around_key(record.dtype, record.numel, window.dtype, mirrored, legacy, *placement)
    return before + _encoded(record.key) + after


class _Pickler(pickle._Pickler):
    """Python's own pickler, because the one in C writes no name that it cannot import."""

    write: Callable[[Any], None]
    memo: dict[int, Any]

    def __init__(self, protocol: int, legacy: bool) -> None:
        self.output: list[Any] = []
        super().__init__(SimpleNamespace(write=self.output.append), protocol)
        self.plan, self.legacy = Plan(), legacy

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        base: Any = super()
        if id(obj) in self.memo:
            self.write(base.get(self.memo[id(obj)][0]))
        elif type(obj) in _PLAIN:
            base.dispatch[type(obj)](self, obj)
        elif type(obj) is Tensor:
            self._save_tensor(obj)
        elif type(obj) is _Later:
            self.write(obj)
        elif name := _name_of(obj):
            self.write(name.encoded())
            base.memoize(obj)
        elif isinstance(obj, Tensor) and type(obj).__reduce_ex__ is Tensor.__reduce_ex__:
            self._save_tensor(obj)
        elif isinstance(obj, str) and type(obj).__module__.startswith("eagerflow."):  # a version
            base.save(str.__str__(obj))
        elif is_layout(obj):
            base.save_reduce(Name("torch.serialization", "_get_layout"), (f"torch.{obj.name}",), obj=obj)
        elif type(obj) is Size:
            base.save_reduce(Size, (tuple(obj),), obj=obj)
        else:
            base.save(obj)

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, Module):
            return NotImplemented
        reduced = obj.__reduce_ex__(self.proto)  # type: ignore[attr-defined]
        if isinstance(reduced, str) or len(reduced) < 3:
            return reduced
        return *reduced[:2], _modules.state_for_file(obj, reduced[2]), *reduced[3:]

    def _save_tensor(self, tensor: Tensor) -> None:
        base: Any = super()
        cls, attributes = getattr(type(tensor), "_ef_dense_class", type(tensor)), attributes_of(tensor)
        if cls is Parameter:
            name = "_rebuild_parameter_with_state" if attributes else "_rebuild_parameter"
            parts: tuple[Any, ...] = on_memory(tensor._ef_memory), tensor.requires_grad, OrderedDict()
            base.save_reduce(
                Name("torch._utils", name), (*parts, attributes) if attributes else parts, obj=tensor
            )
            return
        if isinstance(tensor._ef_memory, Unstrided):
            call = _REBUILD_SPARSE, (tensor.layout, tensor._ef_memory.answer("as_saved", tensor))
            if cls is not Tensor or attributes:
                call = _REBUILD_SUBCLASS, (call[0], cls, call[1], attributes)  # type: ignore[assignment]
            base.save_reduce(*call, obj=tensor)
            return
        if tensor.is_meta:
            facts = (
                Name("torch", tensor.dtype._name),
                tuple(tensor.shape),
                tensor.stride(),
                tensor.requires_grad,
            )
            function, arguments = _Later(_REBUILD_META.encoded), _Later(functools.partial(_encoded, facts))
        else:
            window, mirrored = self.plan.add(tensor), type(tensor._ef_memory) is Mirror
            function = _Later(functools.partial(_rebuilder, window))
            arguments = _Later(
                functools.partial(_arguments, window, tensor.requires_grad, mirrored, self.legacy)
            )
        if cls is Tensor and not attributes:
            self.output += function, arguments, pickle.REDUCE
            base.memoize(tensor)
        else:
            base.save_reduce(_REBUILD_SUBCLASS, (function, cls, arguments, attributes), obj=tensor)


def _name_of(obj: Any) -> Name | None:
    if isinstance(obj, Name):
        return obj
    if isinstance(obj, (dtype, memory_format, Absent, Constant)) and not is_layout(obj):
        return Name("torch", repr(obj).rpartition(".")[2])
    if isinstance(obj, type):
        return _NAMES.get(obj) or public_name(obj)
    if isinstance(obj, FunctionType) or (callable(obj) and "__wrapped__" in getattr(obj, "__dict__", ())):
        return public_name(obj)
    return None


def pickled(obj: Any, protocol: int, legacy: bool) -> tuple[bytes, list[Record]]:
    """The pickle, and the records that it refers to."""
    pickler = _Pickler(protocol, legacy)
    pickler.save(obj)  # not dump(), whose frames would need their lengths too soon
    records = pickler.plan.records()
    body = (piece.encode() if type(piece) is _Later else piece for piece in pickler.output)
    return b"".join([pickle.PROTO, bytes([protocol]), *body, pickle.STOP]), records
