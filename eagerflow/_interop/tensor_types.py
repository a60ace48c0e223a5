"""The legacy tensor types, such as `FloatTensor`, and what a tensor says about its hardware."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import META, layout
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.storages import TypedStorage, UntypedStorage
from eagerflow._ops.create.from_data import constructed
from eagerflow._ops.pointwise.casts import memory_format


class TensorType(type):
    """A dtype and a kind of device in one. Calling it is like `Tensor(...)`, and `isinstance` tests both."""

    dtype: DType
    is_cuda: bool
    _device: str

    def __call__(cls, *arguments: Any, device: Any = None) -> Tensor:
        if len(arguments) == 1 and isinstance(arguments[0], (TypedStorage, UntypedStorage)):
            return cls(device=device).set_(arguments[0])
        return constructed(arguments, cls.dtype, cls._device if device is None else device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and value.dtype is cls.dtype and value.device.type == cls._device


def _types(module: str, device: str) -> dict[str, TensorType]:
    shared = {"__module__": module, "_device": device, "is_cuda": device == "cuda", "layout": layout.strided}
    names = {f"{dtype._legacy}Tensor": dtype for dtype in dtypes.ALL}
    return {
        name: TensorType(name, (), {**shared, "dtype": dtype, "__doc__": f"Like `Tensor(...)`, in {dtype}."})
        for name, dtype in names.items()
    }


_ON_CPU, _ON_CUDA = _types("eagerflow", "cpu"), _types("eagerflow.cuda", "cuda")
# As in PyTorch, the complex and the newer types are names for `Tensor.type`, and no module has them.
CPU_TYPES, CUDA_TYPES = (
    {name: each for name, each in types.items() if each.dtype._method and not each.dtype.is_complex}
    for types in (_ON_CPU, _ON_CUDA)
)


def _as_type(value: Any) -> Any:
    """A tensor type or a dtype, from one or from its name."""
    if value is Tensor or value in ("torch.Tensor", "eagerflow.Tensor"):
        return dtypes.get_default_dtype()
    if not isinstance(value, str):
        return value if isinstance(value, TensorType) else dtypes.as_dtype(value)
    module, _, name = value.rpartition(".")
    types = _ON_CUDA if module.endswith(".cuda") else _ON_CPU
    if module.removesuffix(".cuda") not in ("torch", "eagerflow") or name not in types:
        raise ValueError(f"invalid type: {value!r}; expected a name such as 'torch.FloatTensor', or a dtype")
    return types[name]


@public(function=False)
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor in another dtype or tensor type; with none, a name such as "torch.FloatTensor"."""
    if dtype is None:
        module = "torch" if input.is_cpu else f"torch.{input.device.type}"  # scripts compare it with literals
        return f"{module}.{input.dtype._legacy}Tensor"
    if dtype is input._ef_memory.spec.dtype:
        return input
    wanted = _as_type(dtype)
    return (
        input.to(wanted._device, wanted.dtype, non_blocking)
        if isinstance(wanted, TensorType)
        else input.to(wanted)
    )


@public(function=False)
def new(input: Tensor, *arguments: Any, device: Any = None) -> Tensor:
    """Like `Tensor(...)`, in this tensor's dtype. Given a storage, it lies on that."""
    if len(arguments) == 1 and isinstance(arguments[0], (TypedStorage, UntypedStorage)):
        return input.new_empty(0, device=device).set_(arguments[0])
    return constructed(arguments, input.dtype, input.device if device is None else device)


@public(method=False, seen=False)
def set_default_tensor_type(t: Any) -> None:
    """`set_default_dtype`, by a tensor type or its name."""
    wanted = _as_type(t)
    if isinstance(wanted, TensorType):
        if wanted.is_cuda:
            raise NotImplementedError(
                "set_default_tensor_type: for a device, call set_default_device('cuda')"
            )
        wanted = wanted.dtype
    dtypes.set_default_dtype(wanted)


@public(function=False)
def _cuda(
    input: Tensor,
    device: Any = None,
    non_blocking: bool = False,
    memory_format: memory_format = memory_format.preserve_format,
) -> Tensor:
    """This tensor on a CUDA device."""
    wanted = Device("cuda" if device is None else device)
    if wanted.type != "cuda":
        raise RuntimeError(f"cuda: expected a CUDA device, got '{wanted}'; use to()")
    return input.to(wanted, non_blocking=non_blocking, memory_format=memory_format)


@public()
def get_device(input: Tensor) -> int:
    """The device's index; -1 on the CPU."""
    return -1 if input.device.index is None else input.device.index


@public(function=False, shortcuts=False)
def to_dense(input: Tensor, dtype: DType | None = None, *, masked_grad: bool | None = True) -> Tensor:
    """A sparse tensor with its zeros written out; a dense one stays itself.

    With `masked_grad`, only a sparse tensor's specified elements get a gradient.
    """
    return input if dtype is None else input.to(dtype)


def _is_on(kind: str) -> property:
    def is_on(input: Tensor) -> bool:
        return input.device.type == kind

    return property(is_on, doc=f"Whether the device is of type '{kind}'.")


def _is_meta(input: Tensor) -> bool:
    """Whether it is on the meta device, where tensors have no data."""
    return input._ef_memory.spec.device is META


def _never(input: Tensor) -> bool:
    """False for a dense tensor."""
    return False


tensor_attribute("is_meta", property(_is_meta))
for _kind in ("xpu", "mps", "ipu", "xla", "maia", "mtia", "vulkan"):
    tensor_attribute(f"is_{_kind}", _is_on(_kind))
for _kind in ("sparse", "sparse_csr", "quantized", "nested", "mkldnn"):
    tensor_attribute(f"is_{_kind}", property(_never))
tensor_attribute(
    "layout", property(lambda self: layout.strided, doc="`strided`, or one of the sparse layouts.")
)
