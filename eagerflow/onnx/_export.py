"""`export`: the arguments of both of PyTorch's exporters, and the steps from a model to a file."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import peek
from eagerflow._core.mode import warn
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow.export._dims import Dim, dynamic_axes_of
from eagerflow.export._program import ExportedProgram
from eagerflow.jit._program import (
    copied,
    in_order,
    inputs_of,
    parameters_of,
    state_of,
    tensors_of,
    with_flags,
)
from eagerflow.jit._program import input_names as default_names
from eagerflow.nn import Module
from eagerflow.onnx._nodes import INPUT, OnnxExporterError, Value
from eagerflow.onnx._program import Dims, ONNXProgram, onnx_package
from eagerflow.onnx._runs import Run, Runner
from eagerflow.onnx._sizes import Merger

_OLDEST_OPSET, _USUAL_OPSET = 11, 18
_LONGEST_WALK = 32
_GROWTH, _FEW_ELEMENTS = 16, 1 << 14  # of the inputs, where values are compared


class TrainingMode(enum.Enum):
    """The mode in which a module is exported."""

    __module__ = "eagerflow.onnx"
    EVAL, PRESERVE, TRAINING = range(3)


class OperatorExportTypes(enum.Enum):
    """Which operators a file may have. Ours have only ONNX's, which each of these allows."""

    __module__ = "eagerflow.onnx"
    ONNX, ONNX_ATEN_FALLBACK, ONNX_FALLTHROUGH = 0, 2, 3


@contextmanager
def select_model_mode_for_export(model: Any, mode: TrainingMode) -> Iterator[None]:
    """In a block, a module is in this mode."""
    modules = (
        model.modules()
        if isinstance(model, Module) and TrainingMode(mode) is not TrainingMode.PRESERVE
        else ()
    )
    with with_flags(dict.fromkeys(modules, mode is TrainingMode.TRAINING)):
        yield


def export(
    model: Any,
    args: Any = (),
    f: Any = None,
    export_params: bool = True,
    verbose: bool | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    opset_version: int | None = None,
    do_constant_folding: bool = True,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    keep_initializers_as_inputs: bool | None = False,
    *,
    kwargs: dict[str, Any] | None = None,
    dynamo: bool = True,
    dynamic_shapes: Any = None,
    external_data: bool | None = None,
    optimize: bool = True,
    verify: bool = False,
) -> ONNXProgram:
    """Translate a call of a module, a function or an exported program, and write it to `f`.

    Sizes are the example's, but for those in `dynamic_axes` (by the names of inputs and outputs) or in
    `dynamic_shapes` (as `export.export` takes them). For these the model is run at some other sizes too.
    Without `dynamo`, a dict at the end of `args` holds keywords. `verify` compares with ONNX Runtime.
    """
    newest = onnx_package().defs.onnx_opset_version()
    opset = _USUAL_OPSET if opset_version is None else opset_version
    if not _OLDEST_OPSET <= opset <= newest:
        raise ValueError(
            f"onnx.export: expected an opset_version from {_OLDEST_OPSET} to {newest}, got {opset}"
        )
    OperatorExportTypes(operator_export_type)
    if dynamic_axes and dynamic_shapes:
        raise ValueError("onnx.export: got both dynamic_axes and dynamic_shapes; pass one")
    own_axes = None
    if isinstance(model, ExportedProgram):
        args, kwargs = model.example_inputs if isinstance(args, tuple) and not args else (args, kwargs)
        model, own_axes = model.module(), None if dynamic_axes else model._axes
    args = tuple(args) if isinstance(args, tuple) else (args,)
    if (
        kwargs is None
        and args
        and isinstance(args[-1], dict)
        and (not dynamo or _names_parameters(model, args))
    ):
        args, kwargs = args[:-1], args[-1]
    args, kwargs = copied((args, in_order(model, kwargs or {})))
    examples = tensors_of((args, kwargs))
    inputs = _named("input", input_names, list(default_names(model, args, kwargs).values()))
    if dynamic_shapes:
        placed = dynamic_axes_of("onnx.export", model, args, kwargs, dynamic_shapes)
        axes = [placed[id(each)] for each in examples]
    elif own_axes is not None:
        placed = dict(zip(map(id, inputs_of((args, kwargs))), own_axes))
        axes = [placed[id(each)] for each in examples]
    else:
        dims: dict[str, Dim] = {}
        named = [_axis_names(dynamic_axes, name, each.ndim) for name, each in zip(inputs, examples)]
        axes = [{axis: dims.setdefault(name, Dim(name)) for axis, name in own.items()} for own in named]
    with select_model_mode_for_export(model, training):
        runner = Runner(model, args, kwargs, axes, opset)
        outputs = _output_names(output_names, len(runner.runs[0].outputs), inputs)
        runner.explore()
        usual, merger = _merged(runner)
        if merger.largest_divisor > 1:
            runner.walk(min(merger.largest_divisor, _LONGEST_WALK))
            usual, merger = _merged(runner)
        _report_static(runner, set(dynamic_axes or ()) - {*inputs, *outputs})
        ports = _ports(merger, inputs, outputs, axes, dynamic_axes)
        program = ONNXProgram(merger.graph, ports, _state_keys(model), do_constant_folding and export_params)
        if optimize:
            program.optimize()
        _check_unusual_runs(program, runner, usual)
    if verify and not _agree([peek(each) for each in program(*examples)], runner.runs[0]):
        raise OnnxExporterError("onnx.export: on the example, ONNX Runtime's outputs differ from the model's")
    if verbose:
        print(onnx_package().printer.to_text(program._model(True).graph))
    if f is not None:
        as_inputs = bool(keep_initializers_as_inputs)
        program.save(
            f,
            include_initializers=export_params,
            keep_initializers_as_inputs=as_inputs,
            external_data=external_data,
        )
    return program


def _names_parameters(model: Any, args: tuple[Any, ...]) -> bool:
    """Whether the dict that ends `args` can only be meant as keywords."""
    later = [each.name for each in parameters_of(model)[len(args) - 1 :]]
    return bool(args[-1]) and set(args[-1]) <= set(later)


def _named(kind: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    if len(names) > len(defaults) or len(set(names)) < len(names):
        raise ValueError(f"onnx.export: expected at most {len(defaults)} distinct {kind}_names, got {names}")
    return names + [f"{each}_" if each in names else each for each in defaults[len(names) :]]


def _output_names(given: Sequence[str] | None, count: int, inputs: list[str]) -> list[str]:
    if not count:
        raise OnnxExporterError("onnx.export: the model returned no tensor")
    names = _named("output", given, ["output"] if count == 1 else [f"output_{at}" for at in range(count)])
    if both := set(names) & set(inputs):
        raise ValueError(f"onnx.export: {sorted(both)} would name both an input and an output; rename one")
    return names


def _axis_names(dynamic_axes: Any, name: str, ndim: int) -> dict[int, str]:
    given = (dynamic_axes or {}).get(name, {})
    if not isinstance(given, Mapping):
        given = {axis: f"{name}_dynamic_axes_{at}" for at, axis in enumerate(given, 1)}
    if not all(isinstance(axis, int) and -ndim <= axis < ndim for axis in given):
        raise ValueError(
            f"onnx.export: dynamic_axes names the axes {list(given)} of {name!r}, which has {ndim}"
        )
    return {axis % ndim: label for axis, label in given.items()}


def _merged(runner: Runner) -> tuple[list[Run], Merger]:
    """The runs of the commonest structure, and their graph."""
    if other := next(
        (each for each in runner.runs if len(each.outputs) != len(runner.runs[0].outputs)), None
    ):
        raise OnnxExporterError(
            f"onnx.export: the model gives another number of outputs at {runner.describe(other.point)}; "
            "make that axis static, or bound it"
        )
    groups: list[list[Run]] = []
    for run in (*runner.runs[1:], runner.runs[0]):  # the example last: it may have sizes of 1
        group = next((each for each in groups if each[0].structure == run.structure), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    usual = max(groups, key=len)
    return usual, Merger([each.graph for each in usual], [each.steps for each in usual])


def _agree(found: Sequence[Any], run: Run) -> bool:
    is_random = any(node.kind.startswith("Random") for node in run.graph.nodes)
    for array, output in zip(found, run.outputs):
        ours, theirs = peek(output.double()).squeeze(), np.asarray(array).astype(np.float64).squeeze()
        if ours.shape != theirs.shape:  # but for what `squeeze()` drops where a dynamic size is 1
            return False
        tolerance = 3e-2 if output.itemsize == 2 else 1e-3
        scale = np.abs(ours[np.isfinite(ours)]).max(initial=0) * output.is_floating_point()
        if not is_random and not np.allclose(theirs, ours, rtol=0, atol=tolerance * scale, equal_nan=True):
            return False
    return True


def _shaken(input: Tensor) -> Tensor:
    """On zeros, or on repeated rows, two ways may agree by chance."""
    if not input.is_floating_point():
        return input
    return input + tensor(np.random.default_rng(0).random(input.shape), device=input.device).to(input.dtype)


def _check_unusual_runs(program: ONNXProgram, runner: Runner, usual: list[Run]) -> None:
    """At some sizes, such as 1, a model may take a short cut to the same result."""
    affordable = max(_GROWTH * sum(each.numel() for each in runner.examples), _FEW_ELEMENTS)
    unusual = sorted((each for each in runner.runs if each not in usual), key=lambda each: sum(each.point))
    harmless: list[Any] = []  # structures that were met at sizes that do not fit together
    for run in unusual:
        cause, is_misfit = None, runner.breaks_a_tie(run.point)
        if is_misfit and run.structure in harmless:
            continue
        if sum(map(math.prod, runner.shapes_at(run.point))) <= affordable:
            inputs = list(map(_shaken, runner.inputs_at(run.point)))
            try:
                real = runner.run(run.point, inputs)
            except (IndexError, RuntimeError):  # which only values could show
                continue
            try:
                if _agree(program._evaluate(inputs), real):
                    continue
            except Exception as error:
                if is_misfit:  # as a mask that is shorter than its tokens: the file may refuse it
                    harmless.append(run.structure)
                    continue
                cause = error
        raise OnnxExporterError(
            f"onnx.export: the model runs other ops at {runner.describe(run.point)} than at "
            f"{runner.describe(usual[0].point)}, so one file cannot serve both. It may loop or branch on a "
            "size: make that axis static, or bound it with dynamic_shapes and Dim(min=, max=)"
        ) from cause


def _report_static(runner: Runner, unknown: set[str]) -> None:
    if unknown:
        warn(f"onnx.export: dynamic_axes has {sorted(unknown)}, which name no input or output")
    for dim, error in runner.fixed.items():
        if not dim.may_be_static:
            warn(f"onnx.export: the axis {dim.__name__!r} stays static, since no other size works: {error}")


def _ports(
    merger: Merger, inputs: list[str], outputs: list[str], axes: Sequence[dict[int, Dim]], dynamic_axes: Any
) -> dict[Value, tuple[str, Dims]]:
    """The name and the sizes of each input and output."""
    values = [node.outputs[0] for node in merger.graph.nodes if node.kind == INPUT]
    given = [{axis: dim.__name__ for axis, dim in own.items()} for own in axes]
    given += [
        _axis_names(dynamic_axes, name, len(merger.shapes[each]))
        for name, each in zip(outputs, merger.graph.outputs)
    ]
    labels: dict[Any, str] = {}
    ports: dict[Value, tuple[str, Dims]] = {}
    for value, name, own in zip([*values, *merger.graph.outputs], [*inputs, *outputs], given):
        dims: list[int | str] = []
        for axis, series in enumerate(merger.shapes[value]):
            label = own.get(axis) or labels.get(series) or f"{name}_{axis}"
            dims.append(label if len(set(series)) > 1 else series[0])
            labels.setdefault(series, label)
        ports[value] = name, dims
    return ports


def _state_keys(model: Any) -> dict[int, str]:
    state = state_of(model if isinstance(model, Module) else None)
    return {id(each._ef_memory): name for name, each in state.items()}
