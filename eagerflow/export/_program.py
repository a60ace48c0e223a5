"""`export`, what it gives, and its file."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.compiler import _exporting
from eagerflow.export._collections import AdditionalInputs, ShapesCollection
from eagerflow.export._dims import Dim, dynamic_axes_of
from eagerflow.export._probes import Point, Prober
from eagerflow.fx import Graph, GraphModule
from eagerflow.jit._archive import write
from eagerflow.jit._calls import GuardError
from eagerflow.jit._program import copied, in_order, inputs_of, left_as_found
from eagerflow.jit._replayer import Bound, Replayer, Source
from eagerflow.jit._script import ScriptModule, loaded, outline, skeleton
from eagerflow.nn import Module, Parameter
from eagerflow.serialization import CheckpointError
from eagerflow.utils._pytree import tree_map_only


class ValueRange(NamedTuple):
    lower: int
    upper: int


@dataclass(frozen=True)
class ExportGraphSignature:
    """What the graph takes, in this order."""

    __module__ = "eagerflow.export"
    parameters: tuple[str, ...]
    buffers: tuple[str, ...]
    lifted_tensor_constants: tuple[str, ...]
    user_inputs: tuple[str, ...]


class _Shapes:
    """Refuses inputs unless their sizes are the examples', or on dynamic axes what the `Dim` allows."""

    def __init__(
        self, examples: Sequence[Tensor], axes: Sequence[dict[int, Dim]], names: Sequence[str]
    ) -> None:
        self.shapes, self.axes, self.names = [tuple(each.shape) for each in examples], axes, names

    def __call__(self, inputs: Sequence[Tensor]) -> None:
        roots: dict[str, int] = {}
        for input, shape, axes, name in zip(inputs, self.shapes, self.axes, self.names):
            found = input._ef_memory.spec.shape
            if len(found) != len(shape):
                raise RuntimeError(f"expected {name} to have {len(shape)} dimensions, got the shape {found}")
            for axis, (size, wanted) in enumerate(zip(found, shape)):
                remedy = "export with dynamic_shapes to let it vary"
                if (dim := axes.get(axis)) is not None:
                    if not dim.allows(size):
                        raise RuntimeError(f"expected {name}.shape[{axis}] to be within {dim}, got {size}")
                    wanted = dim.size_at(roots.setdefault(dim.root.__name__, dim.root_size(size)))
                    remedy = f"it is {dim.__name__}, which another axis has given"
                if size != wanted:
                    raise RuntimeError(f"expected {name}.shape[{axis}] to be {wanted}, got {size}; {remedy}")


class ExportedProgram:
    """A model's calls and tensors, with none of its code. It shares the tensors with the model."""

    __module__ = "eagerflow.export"

    def __init__(
        self,
        modules: list[dict[str, Any]],
        recorded: Replayer,
        example_inputs: Any,
        axes: list[dict[int, Dim]],
    ) -> None:
        self.example_inputs, self._axes = example_inputs, axes
        self._programs = [each.program for each in recorded.bound]
        self._program, self._call = recorded.program, (recorded.names, recorded.positional)
        self._root = skeleton(modules)

    def module(self) -> ScriptModule:
        """A module that is called as the model was, and can be trained."""
        module = skeleton(outline(self._root))
        admit = _Shapes(inputs_of(self.example_inputs), self._axes, self.graph_signature.user_inputs)
        module._ef_offer({"forward": Replayer(self._programs, module, *self._call, admit=admit)})
        return module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("an ExportedProgram cannot be called; call its module()")

    @property
    def graph_module(self) -> GraphModule:
        """A copy of the graph, as a function from the tensors of `graph_signature` to a flat tuple."""
        return copy.deepcopy(self._program.lifted)

    @property
    def graph(self) -> Graph:
        """That of `graph_module`."""
        return self.graph_module.graph

    @property
    def graph_signature(self) -> ExportGraphSignature:
        """The names of the graph's inputs."""
        names, parameters = self._program.names, dict(self.named_parameters())
        return ExportGraphSignature(
            tuple(each for each in names if each in parameters),
            tuple(each for each in names if each not in parameters and each not in self.constants),
            tuple(each for each in names if each in self.constants),
            tuple(node.name for node in self._program.graph.find_nodes(op="placeholder")),
        )

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and the persistent buffers."""
        return self._root.state_dict(keep_vars=True)

    @property
    def constants(self) -> dict[str, Tensor]:
        """The tensors that are neither parameters nor buffers."""
        return self._program.constants

    @property
    def range_constraints(self) -> dict[str, ValueRange]:
        """The bounds of each dynamic size."""
        return {dim.__name__: ValueRange(dim.min, dim.max) for own in self._axes for dim in own.values()}

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """As a module's."""
        return self._root.named_parameters()

    def parameters(self) -> Iterator[Parameter]:
        """As a module's."""
        return self._root.parameters()

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """As a module's."""
        return self._root.named_buffers()

    def buffers(self) -> Iterator[Tensor]:
        """As a module's."""
        return self._root.buffers()

    def __str__(self) -> str:
        return (
            f"ExportedProgram:{self._program.lifted.code}\n{self.graph_signature}\n{self.range_constraints}"
        )


@_exporting()
def export(
    mod: Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
) -> ExportedProgram:
    """Record a call of a module. The program takes the example's sizes, but for the axes in `dynamic_shapes`.

    It raises if the model reads values on the host, or works at only one size of a dynamic axis. With
    `strict` it also raises if the program keeps Python, as it does for an `autograd.Function`.
    """
    if not isinstance(mod, Module):
        raise ValueError(f"export: expected a module, got {type(mod).__name__}; wrap it in one")
    if not isinstance(args, tuple):
        raise TypeError(f"export: expected args to be a tuple of example inputs, got {type(args).__name__}")
    kwargs = in_order(mod, kwargs or {})
    if isinstance(dynamic_shapes, (AdditionalInputs, ShapesCollection)):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(mod, args, kwargs)
    recorded = Replayer.of(Source(mod, mod), args, kwargs)
    if obstacle := recorded.program.obstacle or (strict and recorded.program.python_calls):
        raise RuntimeError(f"export: the model cannot run without its Python, since {obstacle}")
    args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
    examples, placed = inputs_of((args, kwargs)), dynamic_axes_of("export", mod, args, kwargs, dynamic_shapes)
    axes, programs = [placed[id(each)] for each in examples], recorded.bound

    def run(point: Point) -> None:
        """Models often take a short cut where a size is 1, so each set of such sizes may have a program."""
        inputs, failure = prober.inputs_at(point), None
        for tensors, program in ((each.tensors().values(), each.program) for each in programs):
            try:
                with switched(grad_enabled=False), left_as_found(list(tensors), values=True):
                    program.lifted(*tensors, *copied(inputs))
                return
            except GuardError as error:
                failure = failure or error
        if (ones := tuple(size == 1 for size in point)) in recorded_ones:
            raise GuardError(failure)
        program = Source(mod, mod).record(*prober.placed(inputs, (args, kwargs)))
        if program.obstacle or (strict and program.python_calls):
            raise GuardError(program.obstacle or program.python_calls)
        recorded_ones.add(ones)
        programs.append(Bound(program, mod))

    prober = Prober(examples, axes, run)
    recorded_ones = {tuple(size == 1 for size in prober.example)}
    for direction in prober.find_directions():
        prober.try_smallest(direction)
    prober.works((1,) * len(prober.example), least=1)
    for dim, error in prober.fixed.items():
        if not dim.may_be_static:
            raise RuntimeError(
                f"export: the model works at only one size of the dynamic axis {dim.__name__!r}, so make "
                f"it static or Dim.AUTO: {error}"
            )
    axes = [{axis: dim for axis, dim in own.items() if dim.root not in prober.fixed} for own in axes]
    return ExportedProgram(outline(mod), recorded, (args, kwargs), axes)


def save(ep: ExportedProgram, f: Any, *, extra_files: Mapping[str, Any] | None = None) -> None:
    """Write a program, with its tensors, to a path or a binary file. Only eagerflow reads it."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"export.save: expected an ExportedProgram, got {type(ep).__name__}")
    axes = [{axis: dim.row() for axis, dim in own.items()} for own in ep._axes]
    own = {"examples": ep.example_inputs, "axes": axes, "extra_files": dict(extra_files or {})}
    write("export.save", f, ep.module()._ef_contents() | own)


def load(f: Any, *, extra_files: dict[str, Any] | None = None) -> ExportedProgram:
    """Read what `save` wrote. It needs none of the model's code, and runs none from the file."""
    module, contents = loaded("export.load", f, None, extra_files)
    if "axes" not in contents:
        raise CheckpointError("export.load: the file holds a trace; read it with jit.load")
    axes = [{axis: Dim.from_row(*row) for axis, row in own.items()} for own in contents["axes"]]
    return ExportedProgram(outline(module), module._ef_forward(), contents["examples"], axes)
