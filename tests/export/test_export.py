"""`export.export`. What it shares with `jit.trace` is tested there."""

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.export import Dim, export
from eagerflow.serialization import CheckpointError
from eagerflow.testing import assert_close
from tests.jit.test_trace import python_in
from tests.onnx import models
from tests.onnx.models import MODELS, Bert, Function, ResNet, built


@pytest.mark.parametrize("kind", MODELS)
def test_a_stored_program_serves_its_dynamic_axes(kind, tmp_path):
    model, shapes = built(kind), [{axis: Dim(name) for axis, name in each.items()} for each in kind.axes]
    program = export(model, kind.inputs(2, 5), dynamic_shapes=shapes)
    ef.export.save(program, tmp_path / "m.pt2", extra_files={"notes": "text"})
    loaded = ef.export.load(tmp_path / "m.pt2", extra_files=(extra := {"notes": ""}))
    assert (extra, loaded.range_constraints) == ({"notes": "text"}, program.range_constraints)
    assert_close(loaded.state_dict, model.state_dict())
    for each in program, loaded:
        found, calls = python_in(models, each.module(), *(inputs := kind.inputs(7, 23)))
        assert calls == 0
        assert_close(found, model(*inputs), rtol=1e-4, atol=1e-5)


def test_sizes_are_checked():
    rows = Dim("rows", min=2, max=9)
    shapes = {"inputs": [{0: rows}, (2 * rows + 1, None)]}
    module = export(
        Function(lambda x, y: x + y[1::2]), (ef.ones(3, 2), ef.ones(7, 2)), dynamic_shapes=shapes
    ).module()
    assert module(ef.ones(4, 2), ef.ones(9, 2)).shape == (4, 2)
    for first, second, message in [
        ((10, 2), (21, 2), "within"),
        ((4, 2), (7, 2), "to be 9, got 7"),
        ((4, 1), (9, 2), "to be 2, got 1"),
        ((4,), (9, 2), "2 dimensions"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            module(ef.ones(first), ef.ones(second))


def test_an_axis_that_cannot_vary():
    model, x = Function(lambda x: sum(x.unbind())), ef.ones(3, 2)
    with pytest.raises(RuntimeError, match="only one size of the dynamic axis 'rows'"):
        export(model, (x,), dynamic_shapes=[{0: Dim("rows")}])
    program = export(model, (x,), dynamic_shapes=[(Dim.AUTO, Dim.AUTO)])
    assert len(program.range_constraints) == 1
    assert program.module()(ef.ones(3, 5)).tolist() == [3] * 5


@pytest.mark.parametrize("example", [1, 4])
def test_a_short_cut_at_size_one_is_recorded_too(example):
    model = Function(lambda x: x.neg() if len(x) == 1 else x.exp())
    program = export(model, (ef.ones(example),), dynamic_shapes=[{0: Dim("n")}])
    for x in ef.randn(1), ef.randn(7):
        assert_close(program.module()(x), model(x))
    with pytest.raises(ef.onnx.OnnxExporterError, match="other ops at n=1"):
        ef.onnx.export(program)


def test_the_graph_takes_what_the_signature_names():
    model, (ids, mask) = built(Bert), Bert.inputs(2, 5)
    program = export(model, (ids,), {"mask": mask})
    signature, state = program.graph_signature, dict([*program.named_parameters(), *program.named_buffers()])
    assert (signature.buffers, signature.user_inputs) == (("places",), ("ids", "mask"))
    tensors = [state[name] for name in signature.parameters + signature.buffers]
    assert_close(program.graph_module(*tensors, ids, mask), model(ids, mask))
    assert "layer_norm" in str(program)


def test_exporting_leaves_the_model_and_its_module_trains():
    model, (image,) = ResNet(), ResNet.inputs(2, 5)
    module = export(model, (image,), dynamic_shapes={"image": {0: Dim.DYNAMIC}}).module()
    assert model.stem[1].num_batches_tracked == model.stem[1].running_mean.sum() == 0
    module(image).sum().backward()
    assert model.stem[1].num_batches_tracked == 1
    assert model.head.bias.grad.tolist() == [2] * 5


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="expected a module"):
        export(ef.relu, (ef.ones(1),))
    with pytest.raises(TypeError, match="tuple"):
        export(nn.ReLU(), ef.ones(1))
    with pytest.raises(ValueError, match="keys among"):
        export(nn.ReLU(), (ef.ones(1),), dynamic_shapes={"x": None})
    ef.jit.trace(nn.ReLU(), ef.ones(1)).save(tmp_path / "m.pt")
    with pytest.raises(CheckpointError, match="jit.load"):
        ef.export.load(tmp_path / "m.pt")


def test_a_model_can_tell_that_it_is_exported():
    model = Function(lambda x: x + 1 if ef.compiler.is_exporting() else x + x.item())
    assert export(model, (ef.full((1,), 5.0),)).module()(ef.zeros(1)).item() == 1
    assert not ef.compiler.is_exporting()
