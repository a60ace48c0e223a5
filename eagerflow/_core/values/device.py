"""Where a tensor's memory is."""

from __future__ import annotations

import enum
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from eagerflow._core.mode import forgo_shortcut, local, switched
from eagerflow._core.values.dtype import package_name

if TYPE_CHECKING:
    from eagerflow._core.values.spec import Spec

_TYPES = ("cpu", "cuda", "mps", "xpu", "meta")


class _Exit:
    """The `__exit__` of a device's switch, which is sure to run: see `switched`."""

    def __get__(self, where: device | None, owner: Any = None) -> Callable[..., None]:
        if where is None:
            return lambda where, *exception: where.__exit__(*exception)
        return _switch_to(where).__exit__


@cache
def _switch_to(where: device) -> switched:
    return switched(default_device=_as_default(where))


def _as_default(where: str | int | device | None) -> device | None:
    """Without an index it keeps none, and so follows the current device."""
    return None if where is None or as_device(where) is CPU else device(where)


class device:
    """A device type with an optional index, such as `device("cpu")` or `device("cuda", 0)`."""

    __module__ = "eagerflow"
    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        text = f"cuda:{type}" if isinstance(type, int) else str(type)
        match = re.fullmatch(r"([a-z]+)(?::([0-9]+))?", text if index is None else f"{text}:{index}")
        if match is None or match[1] not in _TYPES:
            raise RuntimeError(
                f"device: expected one of {', '.join(_TYPES)} and an optional index, got {text!r}"
            )
        self.type = match[1]
        self.index = None if match[2] is None else int(match[2])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> device:
        """Make this the calling thread's default device for a block."""
        _switch_to(self).__enter__()
        return self

    __exit__ = _Exit()

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)


_interned = cache(device)  # so that the devices of specs compare by identity
CPU, META = device("cpu"), _interned("meta", None)


class NoDataError(NotImplementedError):
    """Something needed the values of a meta tensor."""

    def __str__(self) -> str:
        return (
            f"{super().__str__()}: a meta tensor has no data. Give it memory with empty_like(device=...) or "
            "Module.to_empty(device=...), or load values with load_state_dict(..., assign=True)"
        )


class DeviceType(ABC):
    """How a device besides the CPU holds arrays. Copies to, from and on it are its kernels of `copy`."""

    @abstractmethod
    def available(self) -> bool: ...

    @abstractmethod
    def index(self, wanted: int | None) -> int | None:
        """That of a device that can hold tensors, by default the current one; or raise, saying why not."""

    @abstractmethod
    def bound(self, index: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, called with that device current."""

    @abstractmethod
    def allocator(self, spec: Spec) -> Callable[[], Any]:
        """What makes an uninitialised array for a dense spec."""

    @abstractmethod
    def window(self, shape: Any, dtype: Any, buffer: Any, start: int, strides: Any) -> Any:
        """An array on the memory of `buffer`; the arguments are those of `np.ndarray`."""

    @abstractmethod
    def address(self, array: Any) -> int: ...


class Accelerator(DeviceType):
    """A type of device that has memory, which it can share with other libraries and with the host."""

    @abstractmethod
    def adopt(self, source: Any) -> tuple[Any, int]:
        """An array on the memory of another library's, and its device's index."""

    @abstractmethod
    def pinned(self, nbytes: int) -> Any:
        """A host buffer that the device can copy from while the host goes on."""

    @abstractmethod
    def is_pinned(self, address: int) -> bool: ...


# What loads each type's backends and gives its `DeviceType`.
DEVICE_TYPES: dict[str, Callable[[], DeviceType]] = {}


def type_of(where: device) -> DeviceType:
    return DEVICE_TYPES[where.type]()


def cuda() -> Accelerator:
    return cast(Accelerator, DEVICE_TYPES["cuda"]())


def is_present(device_type: str) -> bool:
    """Whether tensors can be made on devices of this type."""
    return device_type == "cpu" or (device_type in DEVICE_TYPES and DEVICE_TYPES[device_type]().available())


class OutOfMemoryError(RuntimeError, MemoryError):
    """An allocation failed, on the host or on an accelerator. Work can go on after it."""

    __module__ = "eagerflow"


class HostMemory:
    """A block that allocates through NumPy, whose MemoryError would pass `except RuntimeError` by."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, MemoryError) and not isinstance(error, OutOfMemoryError):
            raise OutOfMemoryError(f"{self.name}: out of memory. {error}".rstrip()) from None


class layout(enum.Enum):
    """How a tensor's elements are stored. Files hold the members' numbers, so a new one goes last."""

    strided = enum.auto()
    sparse_coo = enum.auto()
    sparse_csr = enum.auto()
    sparse_csc = enum.auto()
    sparse_bsr = enum.auto()
    sparse_bsc = enum.auto()

    def __repr__(self) -> str:
        return f"{package_name()}.{self.name}"

    __str__ = __repr__


def check_layout(name: str, value: layout | None) -> None:
    if value is not None and value is not layout.strided:
        error = NotImplementedError if isinstance(value, layout) else TypeError
        raise error(f"{name}: expected the layout strided, got {value!r}; for a sparse one, call to_sparse()")


def as_device(value: str | int | device | None) -> device:
    """A user's `device=` argument, which must name a device that can hold tensors."""
    if value is None or value is CPU:
        return CPU
    wanted = value if type(value) is device else device(value)
    if wanted.type == "cpu":
        return CPU
    if wanted.type not in DEVICE_TYPES:
        raise RuntimeError(f"device '{wanted}' is not available: eagerflow has 'cpu', 'cuda' and 'meta' only")
    if wanted.index is None:
        forgo_shortcut()  # the current device may change
    return _interned(wanted.type, type_of(wanted).index(wanted.index))


def get_default_device() -> device:
    """Where this thread's factory functions make tensors when they are given no device."""
    return as_device(local.mode.default_device)


def set_default_device(device: Any) -> None:
    """Choose where this thread's factory functions make tensors; None is the CPU."""
    local.mode.update(default_device=_as_default(device))
