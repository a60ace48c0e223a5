"""A model's layers, with their shapes, parameters and memory."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.generator import forked
from eagerflow._table import Table, in_units
from eagerflow.nn import Module
from eagerflow.nn.modules._snapshot import Snapshot

_SHAPES_SHOWN = 3


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, Mapping)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(each)


@dataclass
class _Calls:
    """A forward hook that keeps what one module returned."""

    count: int = 0
    nbytes: int = 0
    shapes: list[str] = field(default_factory=list)

    def __call__(self, module: Module, args: Any, output: Any) -> None:
        self.count += 1
        for tensor in _tensors_in(output):
            self.nbytes += tensor.nbytes
            if str(list(tensor.shape)) not in self.shapes[: _SHAPES_SHOWN + 1]:
                self.shapes.append(str(list(tensor.shape)))


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(each._ef_memory.spec.numel for each in tensors)


def _size(tensors: Iterable[Tensor]) -> str:
    return in_units(sum(each.nbytes for each in tensors))


def _tabulate(model: Module, calls: Mapping[int, _Calls], depth: int | None, ran: bool) -> Table:
    rows = [["Layer", "Type", "Parameters", "Parameter memory", "Calls", "Output shape", "Output memory"]]
    outputs = 0
    for name, module in model.named_modules():
        seen, level = calls[id(module)], name.count(".") + bool(name)
        if not any(calls[id(inner)].count for inner in module.modules() if inner is not module):
            outputs += seen.nbytes
        if depth is None or level <= depth:
            held = list(module.parameters())
            shapes = ", ".join(seen.shapes[:_SHAPES_SHOWN] + ["..."] * (len(seen.shapes) > _SHAPES_SHOWN))
            row = ["  " * level + (name or "(model)"), type(module).__name__]
            row += [f"{_count(held):,}", _size(held)] if held else ["", ""]
            rows.append(row + ([str(seen.count), shapes, in_units(seen.nbytes)] if seen.count else [""] * 3))
    parameters = list(model.parameters())
    trainable = _count(each for each in parameters if each.requires_grad)
    notes = [
        f"Parameters: {_count(parameters):,}, of which {trainable:,} are trainable",
        f"Memory: {_size(parameters)} of parameters, {_size(model.buffers())} of buffers"
        + f", {in_units(outputs)} of outputs from the innermost layers" * ran,
    ]
    return Table._of(rows if ran else [row[:4] for row in rows], (0, 1, 5), notes)


def summary(model: Module, /, *inputs: Any, depth: int | None = None, **keywords: Any) -> Table:
    """A table of the model's layers, down to `depth`, from one call of `model(*inputs, **keywords)`.

    The call runs in evaluation mode with no gradients, and whatever it changes in the model and the inputs
    is put back. It draws from copies of the generators. With no inputs the model is not called.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected a Module, got {type(model).__name__}")
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ValueError(f"summary: depth must be None or a whole number, got {depth!r}")
    if any(getattr(each, "has_uninitialized_params", bool)() for each in model.modules()):
        model = copy.deepcopy(model)  # a lazy layer is built for good by its first call
    ran = bool(inputs or keywords)
    calls: dict[int, _Calls] = defaultdict(_Calls)
    with (
        switched(grad_enabled=False, strict=False, protects=None),
        forked(every_generator=True),
        ExitStack() as undo,
    ):
        if ran:
            undo.callback(Snapshot((model, inputs, keywords)).restore)
            for module in model.modules():
                module.register_forward_hook(calls[id(module)])
            model.eval()
            model(*inputs, **keywords)
        return _tabulate(model, calls, depth, ran)
