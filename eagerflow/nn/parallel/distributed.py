"""The wrapper that trains one model on every rank's share of the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from eagerflow._core.mode import local
from eagerflow._core.tape import next_order
from eagerflow._core.values.device import as_device
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._group import Group, GroupMember, required
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parallel._buckets import NAME
from eagerflow.nn.parallel._reducer import Reducer
from eagerflow.nn.parameter import UninitializedParameter

__all__ = ["DistributedDataParallel"]


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, dict):
        return type(value)({key: _moved(each, device) for key, each in value.items()})
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([_moved(each, device) for each in value])
    return value


class DistributedDataParallel(Module):
    """Calls `module`, and has `backward()` leave the mean of all the ranks' gradients in each `.grad`.

    Parameters and buffers start as rank 0's, and with `broadcast_buffers` the buffers are rank 0's again
    after each backward. Ranks may use different parameters. `find_unused_parameters` or `static_graph`
    lets a bucket leave without waiting to the end of backward for those that are not in the graph.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Group = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        **unsupported: Any,
    ) -> None:
        super().__init__()
        if given := [
            name for name, value in {**unsupported, "check_reduction": check_reduction}.items() if value
        ]:
            raise NotImplementedError(f"{NAME}: {', '.join(given)} is not supported; leave it out")
        self.process_group = required(NAME, process_group)
        _check_module(module, device_ids, output_device)
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ValueError(f"{NAME}: bucket_cap_mb must not be negative, got {bucket_cap_mb}")
        self.module, self.dim = module, dim
        self.device = next(module.parameters()).device
        self.device_ids = [self.device.index] if device_ids else None
        self.output_device = self.device.index if device_ids else None
        self.broadcast_buffers, self.gradient_as_bucket_view = broadcast_buffers, gradient_as_bucket_view
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.require_backward_grad_sync = True
        self._ef_make_reducer(self.process_group)
        self._ef_reducer.check_models_match()
        if init_sync:
            self._ef_reducer.copy_state_from(0)

    def _ef_make_reducer(self, group: Group) -> None:
        self._ef_reducer = Reducer(
            self.module,
            group,
            self.bucket_bytes_cap,
            self.broadcast_buffers,
            self.find_unused_parameters or self.static_graph,
            self.gradient_as_bucket_view,
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = _moved((inputs, kwargs), self.device)
        before = next_order()
        output = self.module(*inputs, **kwargs)
        if local.mode.grad_enabled:
            self._ef_reducer.note_forward(before, next_order(), self.require_backward_grad_sync)
        return output

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of forward passes made in this block stay on their rank, until a later backward."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> AbstractContextManager[None]:
        """A block in which ranks may have uneven numbers of batches. All leave it with the same weights.

        A rank that has run out adds zeros to the others' sums, or with `throw_on_early_termination` makes
        every rank raise.
        """
        if not enable:
            return nullcontext()
        return self._ef_reducer.join(divide_by_initial_world_size, throw_on_early_termination)

    @property
    def reducer(self) -> Reducer:
        """What averages the gradients."""
        return self._ef_reducer

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        return {"world_size": required(NAME, self.process_group).size(), "can_set_static_graph": False}

    def register_comm_hook(self, state: object, hook: Any) -> None:
        """Have `hook(state, bucket)` replace the averaging. It gives the future of the new buffer."""
        if not callable(hook):
            raise TypeError(f"{NAME}: a communication hook must be callable, got {type(hook).__name__}")
        if self._ef_reducer.hook is not None:
            raise RuntimeError(f"{NAME}: register_comm_hook can only be called once")
        self._ef_reducer.hook = partial(hook, state)

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group not in (None, GroupMember.WORLD):
            raise RuntimeError(f"{NAME}: only a model on the default group can be copied; copy its .module")
        return {**vars(self), "process_group": None, "_ef_reducer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._ef_make_reducer(None)


def _join_all(
    joinables: Sequence[Any], enable: bool = True, throw_on_early_termination: bool = False, **options: Any
) -> AbstractContextManager[None]:
    """PyTorch's `algorithms.Join`, for one model."""
    if len(joinables) != 1 or not isinstance(joinables[0], DistributedDataParallel):
        raise NotImplementedError(f"Join: expected a list of one {NAME}; give every rank as many batches")
    return joinables[0].join(enable=enable, throw_on_early_termination=throw_on_early_termination, **options)


def _check_module(module: Module, device_ids: Sequence[Any] | None, output_device: Any) -> None:
    if not isinstance(module, Module):
        raise TypeError(f"{NAME}: expected a Module, got {type(module).__name__}")
    parameters = list(module.parameters())
    if any(isinstance(each, UninitializedParameter) for each in parameters):
        raise RuntimeError(f"{NAME}: the module has uninitialized parameters; run one forward pass first")
    if not any(each.requires_grad for each in parameters):
        raise RuntimeError(f"{NAME}: is not needed when a module has no parameter that requires a gradient")
    named = [*(device_ids or ()), *([] if output_device is None else [output_device])]
    devices = {each.device for each in parameters}
    if named and (not parameters[0].is_cuda or set(map(as_device, named)) != devices or len(devices) > 1):
        raise ValueError(
            f"{NAME}: device_ids and output_device must name the one GPU that holds the module, or be None; "
            f"got {device_ids} and {output_device} for a module on {', '.join(sorted(map(str, devices)))}"
        )
