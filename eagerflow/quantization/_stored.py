"""A weight in groups, and the tensor by which a model's own code sees it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from eagerflow._core.dispatch.precision import tensors_among
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.locks import new_lock
from eagerflow._core.mode import local
from eagerflow._core.values.device import device as _device
from eagerflow._core.values.dtype import dtype as _dtype
from eagerflow._core.values.spec import Size
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.create.filled import full
from eagerflow._ops.nn.grouped import grouped_decode, grouped_linear
from eagerflow.nn import functional as F
from eagerflow.quantization._layers import _read_only

_STANDS_FOR = "a quantized layer's weight, which dequantize_weights makes writable"
_MEMORY: Any = Tensor._ef_memory  # type: ignore[misc]  # the field that the property below hides


def product(
    input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, bits: int, width: int
) -> Tensor:
    """The op knows the width only to a whole group, and autocast would cast its scales too."""
    if isinstance(input, Tensor) and input.ndim and input.shape[-1] != width:
        raise RuntimeError(
            f"linear: the weight expects {width} input features, got shape {tuple(input.shape)}"
        )
    if (autocast := local.mode.autocast) is not None:
        input, bias = autocast.cast(input, Cast.LOWER), autocast.cast(bias, Cast.LOWER)
    output: Tensor = grouped_linear(input, codes, scales, bias, bits)
    return output


class Stored(NamedTuple):
    """`dtype` is the one that the float weight would have, and `transposed` says that it is (K, N)."""

    codes: Tensor
    scales: Tensor
    width: int
    bits: int
    dtype: _dtype
    transposed: bool

    @property
    def shape(self) -> Size:
        rows = self.codes.shape[0]
        return Size((self.width, rows) if self.transposed else (rows, self.width))

    @property
    def key(self) -> tuple[Any, ...]:
        return id(self.codes), id(self.scales), self.dtype

    def decoded(self) -> Tensor:
        weight: Tensor = grouped_decode(self.codes, self.scales, self.width, self.bits, self.dtype)
        return weight.T if self.transposed else weight


@lru_cache(256)
def _no_values(shape: Size, dtype: _dtype, device: _device) -> Any:
    return full((), math.nan, dtype=dtype, device=device).expand(shape)._ef_memory


class LazyWeight(Tensor):
    """It has a shape, dtype and device. The first use of its values makes it a plain, read-only tensor."""

    __slots__ = ()
    _ef_stored: Stored

    @property
    def shape(self) -> Size:
        return self._ef_stored.shape

    @property
    def dtype(self) -> _dtype:
        return self._ef_stored.dtype

    @property
    def device(self) -> _device:
        return self._ef_stored.codes.device

    @property
    def _ef_memory(self) -> Any:
        """For the few readers that ask no `__torch_function__`, such as `Parameter`."""
        _decode(self)
        return _MEMORY.__get__(self)

    @_ef_memory.setter
    def _ef_memory(self, memory: Any) -> None:
        _MEMORY.__set__(self, memory)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and len(args) > 1 and type(args[1]) is cls and kwargs.keys() <= {"bias"}:
            codes, scales, width, bits, _, transposed = args[1]._ef_stored
            if not transposed:
                return product(
                    args[0], codes, scales, args[2] if args[2:] else kwargs.get("bias"), bits, width
                )
        for each in tensors_among([args, list(kwargs.values())]):
            if isinstance(each, LazyWeight):
                _decode(each)
        return func(*args, **kwargs)


_undecoded: weakref.WeakValueDictionary[Any, Tensor] = weakref.WeakValueDictionary()
_decoding = new_lock()


def lazy_weight(stored: Stored) -> Tensor:
    """Layers that are tied give the same object."""
    if (weight := _undecoded.get(stored.key)) is None:
        weight = on_memory(_no_values(stored.shape, stored.dtype, stored.codes.device), cls=LazyWeight)
        vars(weight).update(_ef_stored=stored, _ef_stands_for=_STANDS_FOR)
        _undecoded[stored.key] = weight
    return weight


def _decode(weight: Tensor) -> None:
    with _decoding:
        if isinstance(weight, LazyWeight):
            values = weight._ef_stored.decoded()
            _MEMORY.__set__(weight, (_read_only(values) if values.is_cpu else values)._ef_memory)
            weight.__class__ = Tensor  # type: ignore[assignment]
            _undecoded.pop(vars(weight).pop("_ef_stored").key, None)
