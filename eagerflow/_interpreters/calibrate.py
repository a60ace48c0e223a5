"""Watches a model run, to learn each convolution's input range and what reads its output."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import Interpreter, switched
from eagerflow._core.values.storage import Storage
from eagerflow._core.values.tensor import Tensor

if TYPE_CHECKING:
    from eagerflow.nn import Module


@dataclass
class _Output:
    """One result of a convolution, and the layers that read it. None stands for any other reader."""

    conv: Module
    tensor: weakref.ref[Tensor]
    readers: set[Module | None]


class Calibration(Interpreter):
    """Runs `model` on the batches, and sees every op's arguments meanwhile."""

    rank = 20

    def __init__(
        self, model: Module, batches: Iterable[Any], convs: Sequence[Module], norms: Sequence[Module]
    ) -> None:
        self.ranges: dict[Module, tuple[float, float]] = {}
        self._readers: dict[Module, set[Module | None]] = defaultdict(set)
        self._sources: dict[Module, set[Module | None]] = defaultdict(set)
        self._live: weakref.WeakKeyDictionary[Storage, _Output] = weakref.WeakKeyDictionary()
        self._outputs: list[_Output] = []
        self._running: Module | None = None
        self._owners = {
            each._ef_memory.storage: layer
            for layer in (*convs, *norms)
            for each in (*layer.parameters(), *layer.buffers())
        }
        self.borrowed: set[Module] = set()  # layers whose tensors are also read from outside them
        count = 0
        with ExitStack() as hooks:
            for conv in convs:
                hooks.callback(conv.register_forward_pre_hook(self._before_conv).remove)
                hooks.callback(conv.register_forward_hook(self._after_conv, with_kwargs=True).remove)
            for norm in norms:
                hooks.callback(norm.register_forward_pre_hook(self._before_norm, with_kwargs=True).remove)
                hooks.callback(norm.register_forward_hook(self._after_norm).remove)
            for batch in batches:
                self._run(model, batch if isinstance(batch, tuple | list) else (batch,))
                count += 1
        if not count:
            raise ValueError("quantize_static: expected at least one batch to calibrate on, got none")

    def sole_norm(self, conv: Module) -> Module | None:
        """The norm that alone read all this convolution's outputs, and read nothing else."""
        norm, *others = self._readers[conv]
        if norm is None or others or norm in self.borrowed:
            return None
        return norm if self._sources[norm] == {conv} else None

    def _run(self, model: Module, arguments: Sequence[Any]) -> None:
        with switched(calibration=self, reuse=False, grad_enabled=False, autocast=None):
            result = model(*arguments)
        for output in self._live.values():  # returned, or kept by the model
            output.readers.add(None)
        del result
        for output in self._outputs:
            self._readers[output.conv] |= output.readers or {None}
        self._live.clear()
        self._outputs.clear()

    def _before_conv(self, conv: Module, inputs: Any) -> None:
        self._running = conv

    def _after_conv(self, conv: Module, inputs: Any, keywords: dict[str, Any], result: Tensor) -> None:
        input: Tensor = inputs[0] if inputs else keywords["input"]
        self._running = None
        low, high = (input.min().item(), input.max().item()) if input.numel() else (0.0, 0.0)
        if not math.isfinite(high - low):
            raise ValueError(f"quantize_static: a calibration batch brings NaN or infinity to {conv}")
        known = self.ranges.get(conv, (low, high))
        self.ranges[conv] = min(known[0], low), max(known[1], high)
        storage, batched = result._ef_memory.storage, result.ndim == conv.weight.ndim
        self._live[storage] = _Output(conv, weakref.ref(result), set() if batched else {None})
        self._outputs.append(self._live[storage])

    def _before_norm(self, norm: Module, inputs: Any, keywords: dict[str, Any]) -> None:
        input: Tensor = inputs[0] if inputs else keywords["input"]
        output = self._live.get(input._ef_memory.storage)
        whole = output is not None and input._base is None and output.tensor() is input
        self._sources[norm].add(output.conv if output and whole else None)
        self._running = norm

    def _after_norm(self, *ignored: Any) -> None:
        self._running = None

    def process(self, call: Any) -> Any:
        for each in () if call.op.kind is Kind.VIEW else call.arguments:
            if isinstance(each, Tensor):
                if output := self._live.get(each._ef_memory.storage):
                    output.readers.add(None if call.op.name == "export" else self._running)
                owner = self._owners.get(each._ef_memory.storage)
                if owner is not None and owner is not self._running:
                    self.borrowed.add(owner)
        return call.proceed()
