"""Choosing a kernel by the class of the input."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.vision import tv_tensors
from eagerflow.vision._images import is_pil

Kernel = Callable[..., Any]
KERNELS: dict[Kernel, dict[type, Kernel]] = {}
_BUILT_IN = (
    tv_tensors.Image,
    tv_tensors.Video,
    tv_tensors.Mask,
    tv_tensors.BoundingBoxes,
    tv_tensors.KeyPoints,
)


def is_pure_tensor(inpt: Any) -> bool:
    """Whether this is a tensor of no kind, which counts as an image."""
    return isinstance(inpt, Tensor) and not isinstance(inpt, tv_tensors.TVTensor)


def plain(inpt: Any) -> Any:
    return inpt.as_subclass(Tensor) if isinstance(inpt, tv_tensors.TVTensor) else inpt


def kernel_for(functional: Kernel, inpt: Any) -> Kernel | None:
    kernels = KERNELS[functional]
    if not isinstance(inpt, tv_tensors.TVTensor):
        return kernels.get(Tensor) if isinstance(inpt, Tensor) or is_pil(inpt) else None
    return next(
        (kernels[each] for each in type(inpt).__mro__ if each in kernels and each is not Tensor), None
    )


def register_kernel(functional: Kernel | str, tv_tensor_cls: type) -> Callable[[Kernel], Kernel]:
    """A decorator for what a functional, given by itself or by name, does to your own kind of tensor."""
    kernels = next((found for each, found in KERNELS.items() if functional in (each, each.__name__)), None)
    if kernels is None:
        raise ValueError(
            f"register_kernel: expected a functional of transforms.v2 or its name, got {functional!r}"
        )
    own = isinstance(tv_tensor_cls, type) and issubclass(tv_tensor_cls, tv_tensors.TVTensor)
    if not own or tv_tensor_cls in _BUILT_IN:
        raise ValueError(f"register_kernel: expected your own subclass of TVTensor, got {tv_tensor_cls!r}")

    def register(kernel: Kernel) -> Kernel:
        if tv_tensor_cls in kernels:
            raise ValueError(
                f"register_kernel: {functional} already has a kernel for {tv_tensor_cls.__name__}"
            )
        kernels[tv_tensor_cls] = kernel
        return kernel

    return register


def keeping_kind(kernel: Kernel) -> Kernel:
    """A kernel of plain tensors as one of tv_tensors."""

    def run(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        result = kernel(plain(inpt), *args, **kwargs)
        if isinstance(result, tuple):
            return tuple(tv_tensors.wrap(each, like=inpt) for each in result)
        return tv_tensors.wrap(result, like=inpt) if isinstance(result, Tensor) else result

    return run


def functional(kernel: Kernel, name: str | None = None) -> Kernel:
    """`kernel`, which takes a plain tensor or a PIL image, for images and videos too."""

    def call(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        if (chosen := kernel_for(call, inpt)) is None:
            kinds = ", ".join(each.__name__ for each in KERNELS[call])
            raise TypeError(f"{call.__name__}: supports inputs of type {kinds}, got {type(inpt).__name__}")
        return chosen(inpt, *args, **kwargs)

    first, *others = inspect.signature(kernel).parameters.values()
    call.__name__ = call.__qualname__ = name or kernel.__name__
    call.__module__, call.__doc__ = __package__, kernel.__doc__
    vars(call)["__signature__"] = inspect.Signature([first.replace(name="inpt"), *others])
    KERNELS[call] = {
        Tensor: kernel,
        **dict.fromkeys((tv_tensors.Image, tv_tensors.Video), keeping_kind(kernel)),
    }
    return call
