"""The meta device, whose tensors have a spec and no data. An op's declaration is all that runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.backends import BACKENDS, GENERAL_RANK, Backend, Run
from eagerflow._core.values.device import META, DeviceType, NoDataError
from eagerflow._core.values.spec import Spec

meta = Backend("meta", rank=GENERAL_RANK, device_type="meta")
_addresses = itertools.count(0, 2**64)


class _Phantom:
    """What the core asks of an array. Its address is made up, so that blocks and overlaps can be told."""

    __slots__ = ("address", "itemsize", "shape")

    def __init__(self, shape: tuple[int, ...], itemsize: int, address: int) -> None:
        self.shape, self.itemsize, self.address = shape, itemsize, address

    def ravel(self, order: str) -> _Phantom:
        """Only to be the buffer of a window."""
        return self

    def __len__(self) -> int:
        return self.shape[0]


class Meta(DeviceType):
    def available(self) -> bool:
        return True

    def index(self, wanted: int | None) -> None:
        """There is one, whatever the index."""

    def bound(self, index: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        return lambda: _Phantom(spec.shape, spec.dtype.itemsize, next(_addresses))

    def window(self, shape: Any, dtype: Any, buffer: Any, start: int, strides: Any) -> Any:
        return _Phantom(shape, dtype.itemsize, buffer.address + start)

    def address(self, array: Any) -> int:
        return int(array.address)


def _compute_nothing(*arguments: Any) -> None:
    pass


@meta.planner("copy")
def _plan_copy(input: Spec, layout: Spec, out: Spec) -> Run:
    if out.device is not META:
        raise NoDataError("Cannot copy out of meta tensor")
    return _compute_nothing


_on_the_cpu = {name for backend in BACKENDS if backend.device_type == "cpu" for name in backend.planners}
meta.planner(*_on_the_cpu - {"copy", "fingerprint"})(lambda *arguments: _compute_nothing)
