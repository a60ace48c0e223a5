"""`jit.trace`: what it replays, what it guards, and when it leaves the work to Python."""

import collections
import copy
import io
import math
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch import api
from eagerflow.jit import TracerWarning
from eagerflow.nn import functional as F
from eagerflow.serialization import CheckpointError
from eagerflow.testing import assert_close
from tests.onnx import models
from tests.onnx.models import MODELS, Bert, Function, ResNet, built

pytestmark = pytest.mark.filterwarnings("error")


def python_in(module, call, *args):
    """The result, and how many functions of a module ran."""
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(1) if frame.f_globals is vars(module) else None)
    try:
        return call(*args), len(entered)
    finally:
        sys.setprofile(None)


def counted(function):
    def counting(*args, **kwargs):
        counting.calls += 1
        return function(*args, **kwargs)

    counting.calls = 0
    return counting


def reloaded(trace, **options):
    ef.jit.save(trace, file := io.BytesIO())
    return ef.jit.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("grad", [False, True])
def test_one_trace_serves_unseen_sizes_with_no_python(kind, grad):
    model = built(kind)
    with ef.no_grad():
        trace = ef.jit.trace(model, kind.inputs(2, 5))
    for replay in trace, reloaded(trace), ef.jit.freeze(trace):
        for sizes in (2, 5), (7, 23), (1, 1), (7, 23):
            inputs = kind.inputs(*sizes)
            with ef.set_grad_enabled(grad):
                found, calls = python_in(models, replay, *inputs)
            assert calls == 0
            assert_close(found, model(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("stored", [False, True])
def test_a_trace_trains_as_its_model_does(stored):
    model = ResNet()
    twin, trace = copy.deepcopy(model), ef.jit.trace(model, ResNet.inputs(2, 5))
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    trace = reloaded(trace) if stored else trace
    for sizes in (3, 4), (2, 6), (3, 4):
        (image,) = ResNet.inputs(*sizes)
        for each in trace, twin:
            each(image).square().mean().backward()
            ef.optim.SGD(each.parameters(), 0.1).step()
    assert_close(trace.state_dict(), twin.state_dict())
    assert stored or all(a is b for a, b in zip(trace.parameters(), model.parameters()))


def test_a_replay_is_one_native_program():
    trace, inputs = ef.jit.trace(built(ResNet), ResNet.inputs(2, 5)), ResNet.inputs(3, 4)
    with ef.no_grad():
        assert python_in(api, trace, *inputs)[1] > 10
        assert python_in(api, trace, *inputs)[1] == 0
        unfused = ef.jit.freeze(trace, optimize_numerics=False)
        assert all(python_in(api, unfused, *inputs)[1] > 10 for _ in range(2))


def test_traces_and_compiled_modules_nest():
    model, inputs = built(Bert), Bert.inputs(3, 4)
    trace = ef.jit.trace(ef.compile(model), Bert.inputs(2, 5))
    with ef.no_grad():
        for each in reloaded(trace), ef.compile(trace):
            assert_close(each(*inputs), model(*inputs))


def test_changed_and_converted_weights_are_seen():
    model, inputs = built(Bert), Bert.inputs(2, 5)
    trace = ef.jit.trace(model, inputs)
    other = copy.deepcopy(trace)
    with ef.no_grad():
        before = trace(*inputs)
        model.out.weight.mul_(2)
        assert_close(trace(*inputs), model(*inputs))
        trace.load_state_dict(Bert().state_dict(), assign=True)
        assert_close(trace(*inputs), model(*inputs))
        assert_close(trace.double()(*inputs), model(*inputs))
        assert trace(*inputs)[0].dtype is ef.float64
        assert_close(other(*inputs), before)
        assert_close(pickle.loads(pickle.dumps(other))(*inputs), before)


SIZES = {
    "arithmetic": lambda x: x[: x.shape[0] // 2 + 1] * (x.size(0) % 3) / x.numel() ** 0.5,
    "len": lambda x: x.view(len(x), -1, 1) - len(x),
    "size": lambda x: x.new(x.shape).fill_(2) + ef.ones(x.shape[:1] + (1,)) * x.shape.numel(),  # noqa: RUF005
    "rounding": lambda x: F.pad(x, (0, 0, 0, math.ceil(x.shape[0] / 4) * 4 - x.shape[0])),
    "data": lambda x: ef.tensor([x.shape[0], 2]) * ef.arange(len(x))[:, None],
    "message": lambda x: (f"{len(x)} rows, {x.shape}", x * 2)[1],
    "padding": lambda x: nn.utils.rnn.pad_sequence([x.T, x.T]),
    "number": lambda x: (x, x.shape[0] * 2, None),
    "isinstance": lambda x: x + isinstance(x.shape[0], int),
    "same object": lambda x: x.t().contiguous().view(-1) + x.float().sum(),
    "by values": lambda x: (y := x[x > 0]).view(y.shape[0], 1) / y.numel(),
    "named tuple": lambda x: x.max(1),
    "property": lambda x: x.T.data + x.mT,
    "writes": lambda x: x.clone().index_fill_(1, ef.tensor([0]), 1).unsqueeze_(0).mul_(x.shape[0]),
    "from the host": lambda x: ef.from_numpy(np.ones(3, np.float32)).add_(x[0]) + ef.Tensor([1, 2, 3]),
    "uninitialised": lambda x: ef.FloatTensor(3).fill_(1).add_(x[0]),
    "layers": lambda x: nn.Softplus()(nn.Identity()(nn.GELU()(x))),
}


@pytest.mark.parametrize("function", SIZES.values(), ids=SIZES)
def test_sizes_stay_symbols(function):
    trace = ef.jit.trace(counting := counted(function), ef.randn(1, 3))
    calls = counting.calls
    for replay in trace, reloaded(trace):
        for size in 1, 6, 6, 13:
            assert_close(replay(x := ef.randn(size, 3)), function(x))
    assert counting.calls == calls


DECISIONS = {
    "branch": lambda x: x.neg() if x.shape[0] > 4 else x.exp(),
    "loop": lambda x: sum(x[at] * at for at in range(x.shape[0])),
    "rows": lambda x: ef.stack([row.softmax(0) for row in x]),
    "pieces": lambda x: sum(each.sum(0) for each in x.split(2)),
    "numpy": lambda x: x * ef.from_numpy(np.arange(x.shape[0]))[:, None] * math.sqrt(len(x)),
    "list": lambda x: ef.tensor([1.0] * x.shape[0]) @ x,
    "typed list": lambda x: x * ef.Tensor([x.shape[0], x.shape[0] / 2]),
    "key": lambda x: x * {"3": 2, "6": 5}[str(x.shape[0])],
    "text": lambda x: x * (2 if f"{x.shape[0]}" == "3" else 5),
}


@pytest.mark.parametrize("function", DECISIONS.values(), ids=DECISIONS)
def test_another_decision_is_traced_once_or_else_raises(function):
    trace = ef.jit.trace(counting := counted(function), ef.randn(3, 2))
    loaded, calls = reloaded(trace), counting.calls
    for size in 3, 6, 3, 6:
        assert_close(trace(x := ef.randn(size, 2)), function(x))
    assert counting.calls == calls + 1
    assert_close(reloaded(trace)(x), function(x))
    with pytest.raises(RuntimeError, match=r"does not hold.*test_trace\.py:\d+"):
        loaded(x)


@pytest.mark.parametrize(
    "function", [lambda x: x.as_strided((2,), (1,), 0) * 1, lambda x: x * x.storage_offset()]
)
def test_an_offset_is_that_of_each_input(function):
    trace = ef.jit.trace(function, ef.ones(3))
    for x in ef.ones(3), *ef.arange(9.0).view(3, 3):
        assert_close(trace(x), function(x))


def test_the_order_of_dimensions_is_that_of_each_input():
    trace, x = ef.jit.trace(lambda x: x.permute(x.dim_order()) * 1, ef.ones(3, 3)), ef.randn(3, 3)
    assert_close(trace(x.T), x)


def test_traces_are_bounded():
    trace = ef.jit.trace(function := DECISIONS["loop"], ef.randn(1, 2))
    with pytest.warns(TracerWarning, match="8 traces") as caught:
        found = [(trace(x := ef.randn(size, 2)), function(x)) for size in range(1, 14)]
    assert_close(*zip(*found))
    assert len(caught) == 1


def test_a_failed_guard_has_written_nothing():
    total = ef.zeros(())

    def add(x):
        total.add_(1)
        x += 1
        return x * 2 if x.shape[0] > 2 else x * 3

    trace = ef.jit.trace(add, example := ef.zeros(2))
    assert total == example.sum() == 0
    assert (trace(x := ef.zeros(3)).tolist(), x.tolist(), total.item()) == ([2] * 3, [1] * 3, 1)


def assigned(x):
    y = x.clone()
    y.data = x * 2
    return y


def slope(x):
    with ef.enable_grad():
        x = x.detach().requires_grad_()
        return ef.autograd.grad((x**3).sum(), x)[0]


def inverse_or_itself(x):
    try:
        return ef.linalg.inv(ef.diag(x - 1))
    except RuntimeError:
        return ef.diag(x)


NEEDS_PYTHON = {
    "exception": inverse_or_itself,
    "item": lambda x: x * x.sum().item(),
    "bool": lambda x: x.neg() if x.sum() > 0 else x,
    "tolist": lambda x: ef.tensor(x.tolist()),
    "numpy": lambda x: ef.from_numpy(x.numpy() * 2),
    "array": lambda x: ef.tensor(np.asarray(x, np.float64)),
    "equal": lambda x: x + ef.equal(x, x.abs()),
    "text": lambda x: x + len(f"{x[0]:.0f}"),
    "count": lambda x: x.neg() if len(x[x > 0]) > 0 else x,
    "parameter": lambda x: nn.Parameter(x * 2, False) + 1,
    "data": assigned,
    "thread": lambda x: ThreadPoolExecutor(1).submit(x.neg).result() + 1,
    "gradient": slope,
    "vmap": lambda x: ef.vmap(lambda each: each * 2)(x),
}


@pytest.mark.parametrize("function", NEEDS_PYTHON.values(), ids=NEEDS_PYTHON)
def test_no_value_is_frozen(function):
    with pytest.warns(TracerWarning, match="Python will run on every call"):
        trace = ef.jit.trace(counting := counted(function), ef.ones(3))
    calls = counting.calls
    for x in ef.ones(3), -ef.rand(3) - 10:
        assert_close(trace(x), function(x))
    assert counting.calls == calls + 2
    with pytest.raises(RuntimeError, match="cannot be stored"):
        reloaded(trace)
    with pytest.raises(RuntimeError, match="cannot run without its Python"):
        ef.export.export(Function(function), (ef.ones(3),))


def test_state_that_is_assigned_is_not_frozen():
    class Sum(nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    (model := Sum()).register_buffer("total", ef.zeros(()))
    with pytest.warns(TracerWarning, match="total"):
        trace = ef.jit.trace(model, ef.ones(()))
    assert [trace(ef.ones(())).item() for _ in range(3)] == [1, 2, 3]


def test_the_mode_is_that_of_the_trace_and_draws_are_new():
    model, x = nn.Sequential(nn.Dropout()), ef.ones(100)
    state = ef.get_rng_state()
    trace = ef.jit.trace(model, x).eval()
    assert ef.get_rng_state().equal(state)
    assert model[0].training
    found = [trace(x) for _ in range(3)]
    ef.set_rng_state(state)
    assert_close(found, [model(x) for _ in range(3)])
    assert ef.jit.trace(model.eval(), x).train()(x).equal(x)


def test_blocks_without_gradients_and_with_autocast_are_kept():
    def function(x):
        with ef.no_grad():
            scale = x * 2
        with ef.autocast("cpu", ef.bfloat16):
            low = x @ x
        with ef.autocast("cpu", enabled=False):
            return x * scale, low, x @ x

    with ef.inference_mode():
        trace = ef.jit.trace(function, ef.eye(2))
    for replay in trace, reloaded(trace):
        x = ef.randn(3, 3, requires_grad=True)
        assert_close(replay(x), function(x))
        assert_close(ef.autograd.grad(replay(x)[0].sum(), x)[0], 2 * x)
        with ef.autocast("cpu", ef.bfloat16):
            assert_close(replay(x), function(x))


def test_autocast_around_a_trace():
    model, x = nn.Linear(3, 3), ef.randn(2, 3)
    plain = ef.jit.trace(model, x)
    with ef.no_grad():
        with ef.autocast("cpu", ef.bfloat16):
            low, expected = ef.jit.trace(model, x), model(x)
            assert_close(plain(x), expected)
        assert_close([low(x), plain(x)], [expected, model(x)])


def test_a_function_keeps_its_own_gradient():
    class Reversed(ef.autograd.Function):
        forward, backward = staticmethod(lambda ctx, x: x * 1), staticmethod(lambda ctx, grad: -grad)

    trace = ef.jit.trace(lambda x: Reversed.apply(x) * 2, ef.ones(2))
    trace(x := ef.ones(3, requires_grad=True)).sum().backward()
    assert x.grad.tolist() == [-2] * 3
    with pytest.raises(RuntimeError, match="Reversed"):
        reloaded(trace)
    with pytest.raises(RuntimeError, match="Reversed"):
        ef.export.export(Function(lambda x: Reversed.apply(x)), (x,), strict=True)


def test_arguments_by_keyword_in_nests_and_twice():
    Pair = collections.namedtuple("Pair", "total parts")

    def function(x, rest, scale=1):
        return Pair((x - rest["a"]) * scale, {"b": rest["b"][0] + 1})

    one, x, y = ef.ones(2), ef.randn(3), ef.randn(3)
    keywords = {"scale": 2, "rest": {"a": one, "b": [one]}, "x": one}
    with pytest.warns(TracerWarning, match="strict=False"):
        trace = ef.jit.trace(function, example_kwarg_inputs=keywords)
    for replay in trace, (loaded := reloaded(trace)):
        found = replay(x, {"b": [x], "a": y}, scale=2)
        assert_close((found.total, found.parts), tuple(function(x, {"a": y, "b": [x]}, 2)))
    assert_close(trace(x, {"a": y, "b": [x]}), function(x, {"a": y, "b": [x]}))
    with pytest.raises(RuntimeError, match="expected"):
        loaded(x, {"a": y, "b": [x]}, 3)


def test_the_check_finds_pythons_state():
    with pytest.warns(TracerWarning, match="differ"):
        ef.jit.trace(lambda x, values=iter(range(9)): x + next(values), ef.ones(2))  # noqa: B008


def test_methods_freezing_and_extra_files(tmp_path):
    class Model(nn.Linear):
        def doubled(self, x):
            return self(x) * 2

    model, x = Model(3, 2), ef.randn(4, 3)
    trace = ef.jit.trace_module(model, {"forward": x[:1], "doubled": (x[:2],)})
    with pytest.raises(RuntimeError, match="eval"):
        ef.jit.freeze(trace)
    frozen, expected = ef.jit.freeze(trace.eval(), ["doubled", "in_features"]), model.doubled(x).detach()
    optimized = ef.jit.optimize_for_inference(trace)
    model.reset_parameters()
    assert (list(frozen.parameters()), frozen.in_features, frozen(x).requires_grad) == ([], 3, False)
    assert not hasattr(optimized, "doubled")
    frozen.save(tmp_path / "m.pt", {"notes": "text"})
    loaded = ef.jit.load(tmp_path / "m.pt", _extra_files=(extra := {"notes": ""}))
    assert_close(
        [loaded.doubled(x), optimized(x) * 2, trace.doubled(x)], [expected, expected, model.doubled(x)]
    )
    assert (extra, loaded.original_name) == ({"notes": b"text"}, "Model")
    assert "linear(" in loaded.code
    assert [each.op for each in trace.graph.nodes].count("get_attr") == 2


def test_a_trace_within_a_trace():
    inner = reloaded(ef.jit.trace(model := built(Bert), Bert.inputs(2, 5)))
    outer = reloaded(
        ef.jit.trace(nn.Sequential(Function(lambda ids: inner(ids, ids > 0)[1])), Bert.inputs(3, 4)[0])
    )
    assert_close(outer(ids := Bert.inputs(5, 7)[0]), model(ids, ids > 0)[1])


def test_quantized_layers_are_traced():
    model = ef.quantization.quantize_dynamic(nn.Sequential(nn.Linear(32, 8)).eval())
    assert_close(reloaded(ef.jit.trace(model, ef.randn(2, 32)))(x := ef.randn(5, 32)), model(x))


def test_other_threads_and_later_calls_see_plain_sizes():
    seen = []

    def look(x):
        seen.append((ef.jit.is_tracing(), type(x.shape[0]), type(len(x))))

    def function(x):
        (thread := threading.Thread(target=look, args=(x,))).start()
        thread.join()
        assert ef.jit.is_tracing()
        raise KeyError

    before = len, dict(vars(ef.Tensor))
    with pytest.raises(KeyError):
        ef.jit.trace(function, ef.ones(2))
    look(ef.ones(2))
    assert seen == [(False, int, int)] * 2
    assert (len, dict(vars(ef.Tensor))) == before


@pytest.mark.parametrize("target", [["name", "eagerflow.save"], ["name", "print"], "numpy", "__reduce_ex__"])
def test_a_file_names_only_tensor_functions(target, tmp_path):
    ef.jit.trace(lambda x: x.exp(), ef.ones(1)).save(path := tmp_path / "m.pt")
    contents = ef.load(path)
    row = contents["methods"]["forward"]["programs"][0]["nodes"][1]
    row[0], row[2] = "call_method" if isinstance(target, str) else "call_function", target
    ef.save(contents, path)
    with pytest.raises(CheckpointError, match="no tensor function"):
        ef.jit.load(path)


def test_other_files_and_objects_are_refused(tmp_path):
    ef.save({"weight": ef.ones(1)}, path := tmp_path / "m.pt")
    with pytest.raises(CheckpointError, match="no program"):
        ef.jit.load(path)
    with pytest.raises(TypeError, match="use jit.trace"):
        ef.jit.save(ef.jit.script(nn.ReLU()), path)
    with pytest.raises(RuntimeError, match="example_inputs"):
        ef.jit.trace(nn.ReLU())
