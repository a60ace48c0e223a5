"""A finished graph, and its file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, BinaryIO

import numpy as np

from eagerflow._atomic import replacing
from eagerflow._core.memory.exchange import peek
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.jit._program import tensors_of
from eagerflow.onnx._nodes import INPUT, NUMBERS, WEIGHT, Graph, Node, OnnxExporterError, Value
from eagerflow.utils._extras import require

MOST_BYTES = 2**31 - 2**24  # of a protobuf message, less room for the nodes
_SMALL_BYTES, _ALIGNMENT = 1024, 1 << 16
Dims = Sequence[int | str]


def onnx_package() -> Any:
    return require("onnx", "onnx", "onnx.export")


class _Names:
    """Gives each value a name of its own."""

    def __init__(self, fixed: Mapping[Value, str]) -> None:
        self.of: dict[Value | None, str] = {None: "", **fixed}  # type: ignore[dict-item]
        self._taken = set(fixed.values())

    def give(self, value: Value, wanted: str) -> str:
        if value not in self.of:
            name = wanted
            while name in self._taken:
                name = f"{wanted}_{len(self._taken)}" if name == wanted else f"{name}_"
            self.of[value] = name
            self._taken.add(name)
        return self.of[value]


class ONNXProgram:
    """What `export` returns: a graph, with the weights as they were then."""

    __module__ = "eagerflow.onnx"

    def __init__(
        self, graph: Graph, ports: Mapping[Value, tuple[str, Dims]], keys: Mapping[int, str], folds: bool
    ) -> None:
        """`ports` are the inputs and outputs; `keys` name weights by the ids of their memory."""
        self._onnx = onnx = onnx_package()
        self._weights: dict[str, Tensor] = {}
        self._session: Any = None
        self._proto: Any = None
        names = _Names({value: name for value, (name, _) in ports.items()})
        self._bare = model = onnx.helper.make_model_gen_version(
            onnx.helper.make_graph([], "main_graph", [], []),
            opset_imports=[onnx.helper.make_opsetid("", graph.opset)],
            producer_name="eagerflow",
        )
        if folds:
            _fold_transposes(graph)
        constants: dict[Any, str] = {}
        for node in graph.nodes:
            value = node.outputs[0]
            if node.kind == INPUT:
                model.graph.input.append(self._info(*ports[value], value.dtype))
            elif node.kind == WEIGHT:
                weight, order = node.data, node.attributes.get("perm")
                key = keys.get(id(weight._ef_memory), "constant") + (".T" if order else "")
                kept = multi_out(weight, 1)[0]  # shares the buffer until either is written
                self._weights[names.give(value, key)] = kept.permute(order) if order else kept
            elif node.kind == NUMBERS:
                with np.errstate(over="ignore"):
                    array = node.data.astype(value.dtype._numpy)
                if (same := (array.dtype, array.shape, array.tobytes())) not in constants:
                    name = constants[same] = names.give(value, "number")
                    data = onnx.numpy_helper.from_array(array)
                    model.graph.node.append(onnx.helper.make_node("Constant", [], [name], name, value=data))
                names.of[value] = constants[same]
            else:
                model.graph.node.append(self._node(node, names))
        model.graph.output.extend(self._info(*ports[value], value.dtype) for value in graph.outputs)
        self._check()

    def _type(self, dtype: DType) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype._numpy)))

    def _info(self, name: str, dims: Dims, dtype: DType) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), list(dims))

    def _node(self, node: Node, names: _Names) -> Any:
        inputs = [names.of[each] for each in node.inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        if node.kind == "Resize" and self._bare.opset_import[0].version < 13:  # which has no optional ones
            empty = self._onnx.numpy_helper.from_array(np.zeros(0, np.float32))
            name = names.give(Value(node.outputs[0].graph, node, node.outputs[0].dtype), "empty")
            self._bare.graph.node.append(
                self._onnx.helper.make_node("Constant", [], [name], name, value=empty)
            )
            inputs = [each or name for each in inputs]
        outputs = [names.give(each, node.origin or node.kind) for each in node.outputs]
        attributes = {
            name: self._type(value) if isinstance(value, DType) else value
            for name, value in node.attributes.items()
        }
        return self._onnx.helper.make_node(
            node.kind, inputs, outputs, f"{node.kind}:{outputs[0]}", **attributes
        )

    def _model(self, weights_as_inputs: bool) -> Any:
        """With no initializers."""
        model = self._onnx.ModelProto()
        model.CopyFrom(self._bare)
        if weights_as_inputs:
            model.graph.input.extend(
                self._info(name, each.shape, each.dtype) for name, each in self._weights.items()
            )
        return model

    def _check(self) -> None:
        onnx = self._onnx
        try:
            onnx.checker.check_model(self._model(True), full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise OnnxExporterError(
                f"onnx.export: opset {self._bare.opset_import[0].version} cannot say this model; try a later "
                f"opset_version, or float32 and int64 tensors. ONNX's checker found: {str(error)[:500]}"
            ) from None

    def _arrays(self) -> dict[str, Array]:
        return {name: peek(each) for name, each in self._weights.items()}

    def _evaluate(self, inputs: Sequence[Tensor]) -> list[Array]:
        """By ONNX Runtime, or else by ONNX's own slow interpreter."""
        if find_spec("onnxruntime"):
            try:
                return [peek(each) for each in self(*inputs)]
            finally:
                self._session = self._proto = None  # each is a copy of the weights
        feeds = {port.name: peek(each) for port, each in zip(self._bare.graph.input, inputs)}
        evaluator = require("onnx.reference", "onnx", "onnx.export").ReferenceEvaluator(self._model(True))
        with np.errstate(all="ignore"):
            return list(evaluator.run(None, feeds | self._arrays()))

    def _is_large(self) -> bool:
        return self._bare.ByteSize() + sum(each.nbytes for each in self._weights.values()) > MOST_BYTES

    def _filled(self, model: Any, data: BinaryIO | None = None, location: str = "") -> Any:
        """With its initializers, of which all but small ones go to `data` if there is such a file."""
        for name, weight in self._weights.items():
            entry = model.graph.initializer.add(
                name=name, dims=weight.shape, data_type=self._type(weight.dtype)
            )
            values = np.ascontiguousarray(peek(weight)).reshape(-1).view(np.uint8)
            if data is None or weight.nbytes < _SMALL_BYTES:
                entry.raw_data = values.tobytes()
                continue
            if weight.nbytes >= 16 * _ALIGNMENT:  # so that a runtime can map it
                data.write(bytes(-data.tell() % _ALIGNMENT))
            entry.data_location = self._onnx.TensorProto.EXTERNAL
            for key, value in {"location": location, "offset": data.tell(), "length": weight.nbytes}.items():
                entry.external_data.add(key=key, value=str(value))
            data.write(values.data)
        return model

    @property
    def model_proto(self) -> Any:
        """The `onnx.ModelProto`, with its weights."""
        if self._proto is None:
            self._proto = self._filled(self._model(False))
        return self._proto

    def save(
        self,
        destination: Any,
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        """Write to a path, in one step, or to a binary file.

        With `external_data`, and by default over 2 GB, the weights go beside it in `<name>.data`. Without
        `include_initializers` they are inputs of the graph.
        """
        model = self._model(keep_initializers_as_inputs or not include_initializers)
        external = include_initializers and (external_data or self._is_large())
        if hasattr(destination, "write"):
            if external:
                raise ValueError(
                    "onnx.export: external data, which weights over 2 GB need, goes beside a path; "
                    "got a file object, so pass a path"
                )
            destination.write((self._filled(model) if include_initializers else model).SerializeToString())
            return
        path = os.fsdecode(destination)
        with ExitStack() as files:
            file = files.enter_context(replacing("onnx.export", path))
            data = files.enter_context(replacing("onnx.export", f"{path}.data")) if external else None
            if include_initializers:
                self._filled(model, data, f"{os.path.basename(path)}.data")
            file.write(model.SerializeToString())
            file.flush()  # so that a full disk is found before either file is replaced

    def optimize(self) -> None:
        """Merge the nodes that compute the same."""
        same: dict[str, str] = {}
        seen: dict[Any, Any] = {}
        kept = []
        for node in self._bare.graph.node:
            node.input[:] = [same.get(each, each) for each in node.input]
            key = (
                node.op_type,
                tuple(node.input),
                len(node.output),
                *(each.SerializeToString() for each in node.attribute),
            )
            if key in seen and node.op_type != "Identity" and not node.op_type.startswith("Random"):
                same.update(zip(node.output, seen[key].output))
            else:
                seen[key] = node
                kept.append(node)
        model = self._model(False)
        del model.graph.node[:]
        model.graph.node.extend(kept)
        self._bare, self._proto, self._session = model, None, None

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """Run in ONNX Runtime, on the tensors among arguments like the example's."""
        if self._session is None:
            runtime = require("onnxruntime", "onnx", "ONNXProgram")
            model = self._model(True) if self._is_large() else self.model_proto
            options = runtime.SessionOptions()
            options.log_severity_level = 4  # its errors are raised too
            self._session = runtime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        inputs = tensors_of((args, kwargs))
        ports = self._bare.graph.input
        if len(inputs) != len(ports):
            raise TypeError(
                f"ONNXProgram: expected {len(ports)} tensors, as in the example, got {len(inputs)}"
            )
        feeds = {port.name: peek(each) for port, each in zip(ports, inputs)}
        return tuple(
            map(tensor, self._session.run(None, feeds | (self._arrays() if self._is_large() else {})))
        )


def _fold_transposes(graph: Graph) -> None:
    """A weight that is only used transposed is stored so, where quantizers look for it."""
    users: dict[Value | None, list[Node]] = {}
    for node in graph.nodes:
        for each in node.inputs:
            users.setdefault(each, []).append(node)
    for weight in [node for node in graph.nodes if node.kind == WEIGHT]:
        (user, *others) = users[weight.outputs[0]]
        if user.kind == "Transpose" and not others and not weight.attributes:
            user.kind, user.inputs, user.data = WEIGHT, [], weight.data
    graph.drop_dead()
