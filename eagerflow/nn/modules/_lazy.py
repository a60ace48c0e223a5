"""Layers that take their input size from their first input, or from a checkpoint."""

from __future__ import annotations

from typing import Any, ClassVar

from eagerflow._core.homes import home_of
from eagerflow._core.mode import switched
from eagerflow._core.values.device import CPU
from eagerflow._core.values.tensor import Tensor
from eagerflow._former_names import with_prefixes
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.create.generator import forked
from eagerflow.nn.modules import batchnorm, conv, instancenorm, linear
from eagerflow.nn.modules._state_dict import own_state
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter, UninitializedParameter

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d",
    "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d",
    "LazyInstanceNorm1d", "LazyInstanceNorm2d", "LazyInstanceNorm3d", "LazyLinear",
]  # fmt: skip


class _Lazy(Module):
    """Takes the arguments of the layer that it becomes, less the first. Parameters keep their identity."""

    _ef_size_name: ClassVar[str]
    _ef_defaults: ClassVar[dict[str, tuple[int, Any]]] = {}  # where they differ: name -> (position, value)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        defaults = {name: value for name, (at, value) in self._ef_defaults.items() if len(args) <= at}
        super().__init__(0, *args, **defaults | kwargs)
        if self._ef_built_in_scope:
            raise NotImplementedError(f"{self._get_name()}: a ParameterScope needs layers of known size")
        self._ef_arguments = args, defaults | kwargs
        for parameter in self.parameters(False):
            parameter.__class__ = UninitializedParameter

    def has_uninitialized_params(self) -> bool:
        """Whether the input size is still unknown."""
        return "_ef_arguments" in self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_built = bool(state[self._ef_size_name])
        super().__setstate__(state if is_built else with_prefixes(state, "_arguments"))

    def _ef_size_of_input(self, input: Tensor) -> int:
        raise NotImplementedError

    def _ef_size_of_state(self, state: dict[str, Tensor]) -> int | None:
        raise NotImplementedError

    def _ef_build(self, size: int) -> None:
        layer: Any = next(
            kind
            for kind in type(self).__mro__
            if hasattr(kind, "reset_parameters") and not issubclass(kind, _Lazy)
        )
        args, kwargs = self._ef_arguments
        tensors = (*self.parameters(False), *self.buffers(False))
        with tensors[0].device if tensors else CPU:
            built = layer(size, *args, **{key: each for key, each in kwargs.items() if key != "device"})
        for members in (self._parameters, self._buffers):
            for name, tensor in members.items():
                if tensor is not None and tensor.ndim:
                    if isinstance(tensor, UninitializedParameter):
                        tensor.__class__ = Parameter  # type: ignore[assignment]
                    tensor.data = getattr(built, name).detach().to(tensor.device, tensor.dtype)
        setattr(self, self._ef_size_name, size)
        del self._ef_arguments
        if home_of(type(self)) == __name__:  # a user's subclass keeps its methods
            self.__class__ = layer

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """Take the size from this input, unless it is known."""
        if self.has_uninitialized_params():
            require_tensor(self._get_name(), input)
            with switched(recompute=None):  # a checkpoint's second run will find the layer built
                self._ef_build(self._ef_size_of_input(input))

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        forward = super().forward
        if self.has_uninitialized_params():
            self.initialize_parameters(input)
        return forward(input, *args, **kwargs)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **named: Any
    ) -> None:
        load = super()._load_from_state_dict
        given = {name: state_dict.get(prefix + name) for name in own_state(self)}
        state = {name: value for name, value in given.items() if isinstance(value, Tensor) and value.ndim}
        if self.has_uninitialized_params() and (size := self._ef_size_of_state(state)):
            with forked():  # a resumed run draws what the unbroken one does
                self._ef_build(size)
        load(state_dict, prefix, *rest, **named)


class LazyLinear(_Lazy, linear.Linear):
    """`Linear` without `in_features`."""

    _ef_size_name = "in_features"

    def _ef_size_of_input(self, input: Tensor) -> int:
        return input.shape[-1]

    def _ef_size_of_state(self, state: dict[str, Tensor]) -> int | None:
        return state["weight"].shape[-1] if "weight" in state else None


class _LazyConv(_Lazy, conv._ConvNd):
    _ef_size_name = "in_channels"

    def _ef_size_of_input(self, input: Tensor) -> int:
        if input.ndim - self._ef_dims not in (1, 2):
            expected = f"{self._ef_dims + 1}D or {self._ef_dims + 2}D"
            raise RuntimeError(f"{self._get_name()}: expected a {expected} input, got {input.ndim}D")
        return input.shape[-self._ef_dims - 1]

    def _ef_size_of_state(self, state: dict[str, Tensor]) -> int | None:
        if "weight" not in state:
            return None
        return len(state["weight"]) if self.transposed else state["weight"].shape[1] * self.groups


class _LazyBatchNorm(_Lazy, batchnorm._NormBase):
    _ef_size_name = "num_features"

    def _ef_size_of_input(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.shape[1]

    def _ef_size_of_state(self, state: dict[str, Tensor]) -> int | None:
        return next((len(state[name]) for name in ("weight", "running_mean") if name in state), None)


class _LazyInstanceNorm(_LazyBatchNorm):
    _ef_defaults: ClassVar[dict[str, tuple[int, Any]]] = {
        "affine": (2, True),
        "track_running_stats": (3, True),
    }

    def _ef_size_of_input(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.shape[-self._ef_input_dims[0]]


class LazyConv1d(_LazyConv, conv.Conv1d):
    """`Conv1d` without `in_channels`."""


class LazyConv2d(_LazyConv, conv.Conv2d):
    """`Conv2d` without `in_channels`."""


class LazyConv3d(_LazyConv, conv.Conv3d):
    """`Conv3d` without `in_channels`."""


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`."""


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`."""


class LazyBatchNorm1d(_LazyBatchNorm, batchnorm.BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_LazyBatchNorm, batchnorm.BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_LazyBatchNorm, batchnorm.BatchNorm3d):
    """`BatchNorm3d` without `num_features`."""


class LazyInstanceNorm1d(_LazyInstanceNorm, instancenorm.InstanceNorm1d):
    """`InstanceNorm1d` without `num_features`."""


class LazyInstanceNorm2d(_LazyInstanceNorm, instancenorm.InstanceNorm2d):
    """`InstanceNorm2d` without `num_features`."""


class LazyInstanceNorm3d(_LazyInstanceNorm, instancenorm.InstanceNorm3d):
    """`InstanceNorm3d` without `num_features`."""
