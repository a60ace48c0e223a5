"""`onnx.export`, held to ONNX's checker and to ONNX Runtime."""

import functools
import importlib
import io
import math

import numpy as np
import onnx
import onnxruntime
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.export import Dim
from eagerflow.nn import functional as F
from eagerflow.onnx import OnnxExporterError
from eagerflow.utils._pytree import tree_leaves
from tests.onnx.models import MODELS, Bert, Function, Llama, ResNet, built
from tests.ops.test_op_table import draw

# The last release for Python 3.10 is wrong for an average with `ceil_mode` that counts its padding.
HAS_OLD_POOLING = tuple(map(int, onnxruntime.__version__.split(".")[:2])) <= (1, 23)


def session_of(source):
    onnx.checker.check_model(source, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(source, options)


def exported(model, args, **options):
    ef.onnx.export(model, args, file := io.BytesIO(), **options)
    return session_of(file.getvalue())


def assert_agrees(session, model, *inputs):
    found = session.run(None, {port.name: each.numpy() for port, each in zip(session.get_inputs(), inputs)})
    with ef.no_grad():
        expected = tree_leaves(model(*(each.clone() for each in inputs)))
    ef.testing.assert_close(list(map(ef.tensor, found)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_one_file_serves_many_shapes(kind):
    model, names = built(kind), [f"input{at}" for at in range(len(kind.axes))]
    session = exported(model, kind.inputs(2, 5), input_names=names, dynamic_axes=dict(zip(names, kind.axes)))
    assert session.get_inputs()[0].shape[0] == kind.axes[0][0]
    for sizes in (2, 5), (7, 23), (1, 1):
        assert_agrees(session, model, *kind.inputs(*sizes))


@pytest.mark.parametrize("kind", [Bert, Llama])
def test_dynamic_shapes_from_an_example_of_ones(kind):
    model, dims = built(kind), {name: Dim(name) for name in ("batch", "length", "past")}
    shapes = [{axis: dims[name] for axis, name in each.items()} for each in kind.axes]
    assert_agrees(exported(model, kind.inputs(1, 1), dynamic_shapes=shapes), model, *kind.inputs(3, 9))


@pytest.mark.parametrize("opset", [11, 13, 17, 21])
def test_opsets(opset):
    for kind in ResNet, Bert:
        assert_agrees(
            exported(model := built(kind), kind.inputs(2, 5), opset_version=opset), model, *kind.inputs(2, 5)
        )


def test_traces_and_exported_programs_are_models_too():
    model, shapes = built(Bert), [{0: Dim("batch"), 1: Dim("length", max=64)}] * 2
    program = ef.export.export(model, Bert.inputs(2, 5), dynamic_shapes=shapes)
    trace = ef.jit.trace(model, Bert.inputs(2, 5))
    for session in exported(program, ()), exported(trace, Bert.inputs(2, 5), dynamic_shapes=shapes):
        assert [each.name for each in session.get_inputs()] == ["ids", "mask"]
        assert_agrees(session, model, *Bert.inputs(3, 9))


def padded(x):
    return F.pad(x, (0, 0, 0, -x.shape[0] % 8)).view(-1, 8, 3).sum(1)


def written(x):
    out = x.new_zeros(x.shape[0] + 1, 3)
    out[1:] = x
    out[::2, 0] += 1
    out[out[:, 1] > 0] = 5
    return out


FOLLOWS_THE_SIZE = {
    "quotient": lambda x: x[: x.shape[0] // 3] * (x.shape[0] // 100),
    "rounding": lambda x: (
        x * int(len(x) * 0.7) + math.ceil(len(x) / 7) * round(len(x) ** 0.5) + len(x) ** 2 % 13
    ),
    "large divisor": lambda x: x[:9] + len(x) // 100_000,
    "roll": lambda x: x.roll(3, 0) + x.roll((-4, 1), (0, 1)) + ef.roll(x, 2),
    "places": lambda x: F.max_pool1d(x.T, 3, 2, 1, return_indices=True),
    "response": lambda x: F.local_response_norm(x[:, :, None], 2, 0.5),
    "root": lambda x: x / x.shape[0] ** 0.5,
    "clamped slice": lambda x: (y := x[:300]) / y.shape[0],
    "minimum": lambda x: x * min(x.shape[0], 200),
    "padding": padded,
    "writes": written,
    "window": lambda x: ef.ones(len(x), len(x)).triu(-100).tril() @ x,
    "short cut": lambda x: x if x.shape[0] == 1 else x.cumsum(0),
    "nearest": lambda x: (
        F.interpolate(x[None, None], (37, 7)) + F.interpolate(x[None, None], scale_factor=1.7).sum()
    ),
    "range": lambda x: ef.tensor(list(range(len(x))))[:, None] + x,
}
DEPENDS_ON_THE_SIZE = {
    "far branch": lambda x: x * 2 if x.shape[0] > 200_000 else x + 1,
    "one size": lambda x: x.neg() if x.shape[0] == 77 else x.abs(),
    "size one": lambda x: x.neg() if len(x) == 1 else x.exp(),
    "multiple": lambda x: x.neg() if x.shape[0] % 50 == 0 else x.exp(),
    "hidden branch": lambda x: x.neg() if int(x.shape[0]) > 5000 else x.exp(),
    "loop": lambda x: sum(row for row in x),
    "chunks": lambda x: ef.cat([each.softmax(0) for each in x.split(512)]),
    "outputs": lambda x: x.chunk(4),
    "factor": lambda x: x * (3 if x.shape[0] < 40 else 7),
}


@pytest.mark.parametrize("function", FOLLOWS_THE_SIZE.values(), ids=FOLLOWS_THE_SIZE)
def test_numbers_follow_a_dynamic_size(function):
    session = exported(Function(function), ef.randn(5, 3), input_names=["x"], dynamic_axes={"x": [0]})
    for size in 1, 8, 99, 100, 170, 201, 777:
        assert_agrees(session, function, ef.randn(size, 3))


@pytest.mark.parametrize("function", DEPENDS_ON_THE_SIZE.values(), ids=DEPENDS_ON_THE_SIZE)
def test_what_would_be_wrong_at_another_size_writes_nothing(function, tmp_path):
    with pytest.raises(OnnxExporterError, match="static"):
        ef.onnx.export(
            Function(function), ef.zeros(5, 3), tmp_path / "m.onnx", dynamic_shapes=[{0: Dim("n")}]
        )
    assert not list(tmp_path.iterdir())
    assert_agrees(exported(Function(function), ef.zeros(5, 3)), function, ef.randn(5, 3))


def test_a_quotient_that_is_zero_at_all_usual_sizes():
    function = FOLLOWS_THE_SIZE["large divisor"]
    session = exported(Function(function), ef.randn(5, 1), dynamic_shapes=[{0: Dim("n")}])
    assert_agrees(session, function, ef.randn(345_678, 1))


def test_a_guard_of_a_program_is_not_lost():
    model, shapes = Function(DEPENDS_ON_THE_SIZE["one size"]), [{0: Dim("n")}]
    with pytest.raises(OnnxExporterError, match="n=77"):
        ef.onnx.export(ef.export.export(model, (ef.ones(5),), dynamic_shapes=shapes))


def test_bounds_keep_a_branch_out():
    function = DEPENDS_ON_THE_SIZE["one size"]
    session = exported(Function(function), ef.zeros(5, 3), dynamic_shapes=[{0: Dim("n", max=76)}])
    assert_agrees(session, function, ef.randn(76, 3))


def test_an_axis_that_cannot_vary_stays_static():
    with pytest.warns(UserWarning, match="'width' stays static"):
        session = exported(nn.Linear(3, 2), ef.ones(2, 3), dynamic_axes={"input": {0: "batch", 1: "width"}})
    assert session.get_inputs()[0].shape == ["batch", 3]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x.sum().item(), "on the host"),
        (lambda x: x[x > 0], "on the host"),
        (lambda x: ef.linalg.inv(x), "no translation"),
        (lambda x: (x, object()), "return tensors"),
    ],
)
def test_what_cannot_be_said_is_named(function, message):
    with pytest.raises(OnnxExporterError, match=message):
        ef.onnx.export(Function(function), ef.eye(2))


@pytest.mark.parametrize(
    "family",
    [
        "attention",
        "conv",
        "elementwise",
        "index",
        "loss",
        "matmul",
        "normalization",
        "pooling",
        "reduce",
        "resample",
        "scan",
        "shape",
        "view",
    ],
)
def test_what_is_written_of_the_op_table_is_right(family):
    written = 0
    for row in importlib.import_module(f"tests.op_table.{family}").ROWS:
        if row.name.startswith("avg_pool2d-3-2-1-True") and "False" not in row.name and HAS_OLD_POOLING:
            continue
        rng, function = np.random.default_rng(0), functools.partial(row.function, ef)
        dtype = "float32" if "float32" in row.dtypes else row.dtypes[0]
        example, other = (
            [ef.tensor(draw(each, dtype, rng, False)[0]) for each in row.samples[0]] for _ in "ab"
        )
        try:
            program = ef.onnx.export(function, tuple(example))
        except RuntimeError as error:  # a few rows take gradients
            assert isinstance(error, OnnxExporterError) or "require grad" in str(error)
            continue
        if not any(node.op_type.startswith("Random") for node in program.model_proto.graph.node):
            found, expected = (
                list(program(*other)),
                [ef.as_tensor(each) for each in tree_leaves(function(*other))],
            )
            ef.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, equal_nan=True, msg=row.name)
            written += 1
    assert written > 3


def test_the_model_is_left_as_it_was():
    model, inputs = ResNet(), ResNet.inputs(2, 5)
    before, state = {name: each.clone() for name, each in model.state_dict().items()}, ef.get_rng_state()
    session = exported(model, inputs, training=ef.onnx.TrainingMode.TRAINING)
    ef.onnx.export(model, inputs)
    ef.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert ef.get_rng_state().equal(state)
    assert_agrees(session, model, *inputs)


def test_names_keywords_and_external_data(tmp_path):
    class Model(nn.Linear):
        def forward(self, x, scale=1, shift=None):
            assert ef.onnx.is_in_onnx_export()
            return {"y": super().forward(x) * scale + shift}

    model, x, shift = Model(40, 40), ef.randn(2, 40), ef.randn(40)
    options = {
        "kwargs": {"shift": shift, "scale": 2},
        "output_names": ["y"],
        "external_data": True,
        "verify": True,
    }
    program = ef.onnx.export(model, (x,), path := str(tmp_path / "m.onnx"), **options)
    session = session_of(path)
    assert [each.name for each in session.get_inputs() + session.get_outputs()] == ["x", "shift", "y"]
    assert (tmp_path / "m.onnx.data").stat().st_size == model.weight.nbytes
    assert {each.name for each in program.model_proto.graph.initializer} == {"weight", "bias"}
    expected = (F.linear(x, model.weight, model.bias) * 2 + shift).detach().numpy()
    np.testing.assert_allclose(
        session.run(None, {"x": x.numpy(), "shift": shift.numpy()})[0], expected, atol=1e-5
    )
    assert not ef.onnx.is_in_onnx_export()
