"""`__torch_function__`, of subclasses, of other classes and of function modes."""

import copy
import inspect
import io
import pickle
import sys
import threading

import pytest
import torch

import eagerflow as ef
from eagerflow import cat, nn
from eagerflow._core.dispatch.api import FUNCTIONS
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow.nn import functional as F

HANDLED = {ef.mean: lambda *args, **kwargs: "handled"}
both = pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "torch"])


class Weight(nn.Parameter):
    pass


class My(ef.Tensor):
    pass


class Child(My):
    pass


class Other(ef.Tensor):
    pass


def test_results_keep_the_class():
    x, plain = My([[1.0, -2.0], [3.0, 4.0]]), ef.ones(2, 2)
    for _ in range(8):  # with shortcuts too
        results = [x + 1, 1 - x, plain @ x, x[0], x.T, x.data, x.sum(), x.double(), x.max(0).values, *x]
        results += [ef.exp(x), ef.add(plain, other=x), cat([plain, x]), F.relu(x), ef.linalg.inv(x)]
        results += [nn.Linear(2, 3)(x), nn.LayerNorm(2)(x), nn.ReLU()(x), nn.Conv1d(2, 1, 1)(x), nn.GELU()(x)]
        results += [copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x * Weight(plain), *x.split(1)]
        results += [nn.Softplus()(x), ef.fft.fft(x), -x]
        assert [type(each) for each in results] == [My] * len(results)
    assert type(x + Child([1.0])) is Child and type(plain + 1) is type(Weight(plain) + 1) is ef.Tensor
    assert x.add_(0) is x and x.tolist() == [[1, -2], [3, 4]] and "-2." in repr(x)
    with pytest.raises(TypeError):
        x + Other([1.0])


def test_making_instances():
    leaf, plain = ef.ones(2, requires_grad=True), ef.ones(2, 2)
    (leaf.as_subclass(My) * 3).sum().backward()
    assert leaf.grad.tolist() == [3, 3]
    made = ef.Tensor._make_subclass(My, plain, True)
    assert type(made) is My and made.is_leaf and made.data_ptr() == plain.data_ptr()
    made.square().sum().backward()
    ef.optim.SGD([made], lr=1).step()
    assert plain.tolist() == [[-1, -1], [-1, -1]]
    file = io.BytesIO()
    ef.save(My([1.0]), file)
    with ef.serialization.safe_globals([My]):
        assert type(ef.load(io.BytesIO(file.getvalue()))) is My


def test_a_handler_intercepts_calls():
    calls = []

    class Tagged(ef.Tensor):
        def __new__(cls, data, tag):
            return super().__new__(cls, data)

        def __init__(self, data, tag):
            self.tag = tag

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            if func in HANDLED:
                return HANDLED[func](*args, **kwargs)
            return (
                NotImplemented if func is ef.tanh else super().__torch_function__(func, types, args, kwargs)
            )

    tagged = Tagged([1.0, 2.0], "tag")
    assert tagged.tag == "tag" and ef.mean(tagged) == "handled" and type(F.softmax(tagged, 0)) is Tagged
    assert tagged.mean().item() == 1.5 and calls == ["mean", "softmax", "mean", "item"]
    with pytest.raises(TypeError, match="no implementation found"):
        ef.tanh(tagged)


def test_a_subclass_changes_nothing_for_other_tensors():
    def snapshot():
        ours = [module for name, module in sys.modules.items() if name.startswith("eagerflow")]
        return [dict(vars(each)) for each in (*ours, *ef.Tensor.__mro__)]

    before = snapshot()
    type("Marked", (ef.Tensor,), {})([1.0]).exp()
    assert all(new[name] is old[name] for old, new in zip(before, snapshot()) for name in old)
    with ef.profiler.profile() as profiler:
        (ef.ones(3) * 2).exp()
    assert (profiler.events()[-1].inplace is ef.InPlace.NON_RESTRICTING) == CAN_REUSE


@both
def test_a_class_that_is_no_tensor(T):
    class Lazy:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func.__name__, types

    x, lazy = T.ones(2), Lazy()
    results = [T.add(x, lazy), x * lazy, T.cat([x, lazy]), T.nn.functional.linear(x, weight=lazy)]
    assert results == [(name, (Lazy,)) for name in ("add", "mul", "cat", "linear")]
    assert T.overrides.is_tensor_like(lazy) and not T.overrides.is_tensor_like(1)


def logging_mode(T, log, tag=""):
    class Logging(T.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            log.append(tag + T.overrides.resolve_name(func))
            return func(*args, **(kwargs or {}))

    return Logging()


@pytest.mark.parametrize(
    "text",
    [
        "x + 1", "2 * x", "1 - x", "x / 2", "x @ x", "-x", "x < 1", "x.__iadd__(1)", "x[0]", "x.T",
        "T.ones(2)", "T.tensor([1])", "x.sum().item()", "T.stack([x, x])", "T.linalg.norm(x)",
        "layer(x).sum().backward()", "T.manual_seed(0)", "T.is_tensor(x)",
    ],
)  # fmt: skip
def test_a_mode_sees_what_pytorchs_sees(text):
    logs = {ef: [], torch: []}
    for T, log in logs.items():
        names = {"T": T, "x": T.ones(2, 2), "layer": T.nn.Linear(2, 2)}
        for _ in range(8):
            eval(text, names)  # noqa: S307
        with logging_mode(T, log):
            eval(text, names)  # noqa: S307
    assert logs[ef] == logs[torch]


@both
def test_modes_nest_and_belong_to_one_thread(T):
    log = []
    with logging_mode(T, log, "outer "), logging_mode(T, log, "inner "):
        T.ones(2)
        thread = threading.Thread(target=T.zeros, args=(2,))
        thread.start()
        thread.join()
    with pytest.raises(RuntimeError), logging_mode(T, []):
        T.ones(-1)
    T.ones(2)
    assert log == ["inner torch.ones", "outer torch.ones"]


@both
def test_a_function_of_ones_own_takes_part(T):
    @T.overrides.wrap_torch_function(lambda value: (value,))
    def double(value):
        return value * 2

    class Skipping(T.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return "seen" if func is double else func(*args, **(kwargs or {}))

    x = T.ones(1)
    assert not T.overrides.has_torch_function((x, T.nn.Parameter(x))) and double(x).item() == 2
    with Skipping():
        assert T.overrides.has_torch_function_unary(x) and double(x) == "seen"


def test_every_function_and_method_pickles():
    found = [value for name, value in FUNCTIONS.items() if not name.startswith("_")]
    for owner in (F, ef.linalg, ef.fft, ef.special, ef.Tensor):
        found += [getattr(owner, name) for name in dir(owner) if not name.startswith("_")]
    found += [ef.Tensor.__add__, ef.Tensor.__rmul__, ef.Tensor.__iadd__, ef.Tensor.__getitem__]
    assert [
        each for each in found if inspect.isroutine(each) and pickle.loads(pickle.dumps(each)) is not each
    ] == []


def test_pytorch_itself_refuses_our_tensors_by_name():
    for call in (torch.relu, torch.nn.functional.softmax, torch.ones(2).add):
        with pytest.raises(TypeError, match="eagerflow.Tensor"):
            call(ef.ones(2))


def test_looking_for_handlers_in_deeply_nested_tuples_does_not_overflow_the_stack():
    nested = 0
    for _ in range(300_000):
        nested = (nested,)
    with pytest.raises(ValueError, match="nested more than"):
        ef.tensor(nested)
    with pytest.raises(TypeError):
        ef.ones(2) + nested
    assert type(ef.ones(2, 2)[(ef.tensor(0).as_subclass(My),), :]) is My


@pytest.mark.parametrize("cls", [int, object, 3, ef.ones(1)], ids=["int", "object", "number", "tensor"])
def test_only_subclasses_can_be_made(cls):
    for make in (ef.Tensor.__new__, nn.Parameter.__new__):
        with pytest.raises(TypeError):
            make(cls, ef.ones(2))


@pytest.mark.parametrize("name", ["dim", "numel", "size", "storage_offset", "stride", "requires_grad_"])
def test_a_method_refuses_what_is_no_tensor(name):
    for other in ([1, 2], None, 3.5):
        with pytest.raises((TypeError, AttributeError)):
            getattr(ef.Tensor, name)(other)
