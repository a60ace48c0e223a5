"""Operators that programs define, and what a call of one does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from eagerflow._core.dispatch.overrides import ask, with_handlers
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import local, switched
from eagerflow._core.values.dtype import dtype
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.autocast import cast_eligible
from eagerflow._interpreters.batch import Samples
from eagerflow._interpreters.levels import innermost
from eagerflow.autograd.graph import increment_version
from eagerflow.library._gradient import leaves, record
from eagerflow.library._samples import for_all_samples
from eagerflow.library._schema import Schema

Kernel = Callable[..., Any]
# The keys of kernels that are not for one type of device.
ANY_DEVICE, COMPOSED, AUTOGRAD = "default", "composed", "autograd"
PACKETS: dict[str, Packet] = {}


def tensors_in(values: Any) -> list[Tensor]:
    return [each for each in leaves(values) if isinstance(each, Tensor)]


def _cast(value: Any, target: dtype) -> Any:
    return [_cast(each, target) for each in value] if type(value) is list else cast_eligible(value, target)


class CustomOpDef:
    """One overload of an operator, with its kernels. Calling it runs the one for its arguments' device."""

    def __init__(self, packet: Packet, overload: str, schema: Schema, opaque: bool) -> None:
        self.overloadpacket, self._overload, self._schema = packet, overload, schema
        self._opaque = opaque  # whether autograd must not look into its kernels
        self._kernels: dict[str, Kernel] = {}
        self._disabled: set[str] = set()
        self._casts: dict[str, dtype] = {}
        self._gradient: tuple[Kernel | None, Kernel | None] = None, None
        self._vmap: Kernel | None = None
        self.__name__ = f"{packet.__name__}.{overload}"

    def name(self) -> str:
        return self.overloadpacket._name + ("" if self._overload == "default" else f".{self._overload}")

    def __repr__(self) -> str:
        return f"<operator {self.name()}{self._schema.text}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name(),)

    def register_kernel(self, device_types: str | Sequence[str] | None, fn: Kernel | None = None, /) -> Any:
        """Give it a kernel for some types of device, or with None for all. Without `fn` it decorates."""
        if fn is None:
            return partial(self.register_kernel, device_types)
        kinds = [device_types] if isinstance(device_types, str) else device_types or [ANY_DEVICE]
        self._kernels.update(dict.fromkeys(kinds, fn))
        return fn

    def register_fake(self, fn: Kernel, /) -> Kernel:
        """Give it the function that makes its results' shapes from tensors on the meta device."""
        self._kernels["meta"] = fn
        return fn

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        """Give it `backward(ctx, *grads)`, for which `setup_context(ctx, inputs, output)` saves values."""
        if any(
            each.written or (each.keyword_only and "Tensor" in each.kind) for each in self._schema.arguments
        ):
            raise RuntimeError(
                f"register_autograd: {self.name()} must write no argument and take its tensors by position, "
                f"but its schema is {self._schema.text}"
            )
        self._gradient = backward, setup_context

    def register_vmap(self, func: Kernel | None = None) -> Any:
        """Give it `func(info, in_dims, *args) -> (output, out_dims)` for all samples. It decorates."""
        if func is None:
            return self.register_vmap
        self._vmap = func
        return func

    def register_autocast(self, device_type: str, cast_inputs: dtype) -> None:
        """Under autocast, cast its floating-point arguments to `cast_inputs`, and run with autocast off."""
        self._casts[device_type] = cast_inputs

    @contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        """For a block, use or pass over the kernel of one type of device."""
        before = self._disabled
        self._disabled = before - {device_type} if enabled else before | {device_type}
        try:
            yield
        finally:
            self._disabled = before

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = local.mode
        if (asked := with_handlers((*args, *kwargs.values()))) or mode.function_modes:
            return ask(self, asked, args, kwargs)
        args, kwargs = self._schema.bind(self.name(), args, kwargs)
        kind = self._device_type((*args, *kwargs.values()))
        if kind in self._casts and mode.autocast is not None and kind in mode.autocast.halves:
            cast = partial(_cast, target=self._casts[kind])
            with switched(autocast=None):
                return self(*map(cast, args), **{name: cast(each) for name, each in kwargs.items()})
        counter, formula = mode.entered.get("flops"), self.overloadpacket._flop_formula
        if counter is None:
            return self._run(kind, args, kwargs)
        return counter.count_whole(self.overloadpacket, formula, partial(self._run, kind), args, kwargs)

    def _device_type(self, values: Sequence[Any]) -> str:
        devices = [each.device for each in tensors_in(values)] or [
            value for value, each in zip(values, self._schema.arguments) if "Device" in each.kind and value
        ]
        return next((each.type for each in devices if each.type != "cpu"), "cpu")

    def _run(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = (*args, *kwargs.values())
        if "transform" in local.mode.entered and (self._vmap or self._opaque or self._gradient[0]):
            level: Any = innermost(tensors := tensors_in(values))
            is_mapped = isinstance(level, Samples) and any(map(level.is_mapped, tensors))
            if is_mapped and not any(map(level.edge, tensors)):
                return for_all_samples(level, self, self._vmap, args, kwargs)
        recorded = any(map(is_differentiated, tensors_in(values)))
        if recorded and AUTOGRAD in self._kernels:
            return self._kernels[AUTOGRAD](*args, **kwargs)
        kernel = self._kernel(kind)
        written = tensors_in(value for value, each in zip(values, self._schema.arguments) if each.written)
        if self._opaque:
            increment_version(written)
        elif self._gradient[0] is None:
            return kernel(*args, **kwargs)
        if recorded:
            return record(self.name(), kernel, args, kwargs, written, *self._gradient)
        with switched(grad_enabled=False):
            return kernel(*args, **kwargs)

    def _kernel(self, kind: str) -> Kernel:
        shapes_only = kind == "meta" and self._opaque
        for key in (kind,) if shapes_only else (kind, ANY_DEVICE, COMPOSED, AUTOGRAD):
            if key in self._kernels and key not in self._disabled:
                return self._kernels[key]
        if shapes_only and self._schema.returns_nothing:
            return lambda *args, **kwargs: None
        remedy = "register_fake" if kind == "meta" else "register_kernel"
        raise NotImplementedError(
            f"{self.name()}: it has no kernel for {kind} tensors; add one with {remedy}"
        )


class Packet:
    """The overloads of one name, which are its attributes. Calling it runs the first that the call fits."""

    def __init__(self, name: str) -> None:
        self._name, self.__name__ = name, name.partition("::")[2]
        self._overloads: dict[str, CustomOpDef] = {}
        self._flop_formula: Kernel | None = None

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __getattr__(self, name: str) -> CustomOpDef:
        if name not in self._overloads:
            raise AttributeError(f"{self._name} has no overload {name!r}, only {self.overloads()}")
        return self._overloads[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        *others, last = self._overloads.values()
        for each in others:
            try:
                each._schema.bind(each.name(), args, kwargs)
            except RuntimeError:
                continue
            return each(*args, **kwargs)
        return last(*args, **kwargs)

    def __repr__(self) -> str:
        return self._name.replace("::", ".")

    def __reduce__(self) -> tuple[Any, ...]:
        return _packet, (self._name,)


def _packet(name: str) -> Packet:
    if name not in PACKETS:
        raise RuntimeError(f"operator {name} does not exist; define it first. Built-in ops cannot be changed")
    return PACKETS[name]


def declare(qualname: str, schema: Schema, opaque: bool) -> CustomOpDef:
    """Add an operator. One of `custom_op` replaces its namesake, as when a notebook's cell runs again."""
    name, _, overload = qualname.partition(".")
    if len(parts := name.split("::")) != 2 or not all(map(str.isidentifier, parts)):
        raise ValueError(f"expected an operator's name such as 'namespace::name', got {qualname!r}")
    packet, overload = PACKETS.setdefault(name, Packet(name)), overload or "default"
    if overload in packet._overloads and not opaque:
        raise RuntimeError(f"operator {qualname} is already defined; choose another name or overload")
    packet._overloads[overload] = CustomOpDef(packet, overload, schema, opaque)
    return packet._overloads[overload]


def withdraw(operator: CustomOpDef) -> None:
    packet = operator.overloadpacket
    del packet._overloads[operator._overload]
    if not packet._overloads:
        del PACKETS[packet._name]


def find(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, CustomOpDef):
        return op
    if not isinstance(op, str):
        raise ValueError(f"expected an operator's name or one of its overloads, such as .default; got {op!r}")
    name, _, overload = op.partition(".")
    operator: CustomOpDef = getattr(_packet(name), overload or "default")
    return operator
