"""A value that anything still holds is never overwritten, however the call is made; a temporary is.

Compiled code borrows its arguments, so there a held value can have a temporary's reference count. Each test
keeps only a weak reference of its own, and repeats its call until that takes a shortcut.
"""

import functools
import itertools
import operator
import types
import weakref
from inspect import signature

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import forget_plans
from eagerflow._core.dispatch.entry import CALLS_BEFORE_A_TRACE
from eagerflow._core.dispatch.registry import OP_INFOS
from eagerflow._core.machine import holders
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow._core.memory.pool import MIN_POOLED_BYTES
from eagerflow.nn import functional as F

needs_counts = pytest.mark.skipif(not CAN_REUSE, reason="this Python's counts cannot tell a temporary")
CALLS = range(CALLS_BEFORE_A_TRACE + 3)
VALUES = np.random.default_rng(0).uniform(-0.9, 0.9, (MIN_POOLED_BYTES // 128, 64)).astype(np.float32)
WIDTH = VALUES.shape[1:]


@pytest.fixture(autouse=True)
def _cold():
    forget_plans()


def test_holders_counts_alike_on_every_python():
    value = object()
    counts, box = [holders(value)], [value]
    counts.append(holders(value))
    box.clear()
    assert [*counts, holders(value)] == [1, 2, 1]


def address(tensor):
    return tensor._ef_memory.contents[0].ctypes.data


class Watch:
    """Makes tensors that own their memory, and looks at them without holding them."""

    def __init__(self, values=VALUES):
        self.values, self.references, self.addresses = values, [], []

    def __call__(self, *ignored):
        tensor = ef.tensor(self.values)
        self.references.append(weakref.ref(tensor))
        self.addresses.append(address(tensor))
        return tensor

    def all_intact(self):
        assert self.references
        return all(np.array_equal(each()._ef_memory.contents[0], self.values) for each in self.references)


# Each gives a call of `function` with the arguments `held`, of which it must be the only holder.
def starred(function, held):
    return lambda: function(*held)


def starred_list(function, held):
    return starred(function, list(held))


def starred_with_no_keywords(function, held):
    return lambda: function(*held, **{})  # noqa: PIE804


def by_partial(function, held):
    return functools.partial(function, *held)


def by_partial_of_the_first(function, held):
    return starred(functools.partial(function, held[0]), held[1:])


def by_map(function, held):
    columns = [[each] for each in held]
    return lambda: next(map(function, *columns))


def by_starmap(function, held):
    return functools.partial(next, itertools.starmap(function, itertools.repeat(held)))


def by_reduce(function, held):
    """With two arguments, that is."""
    return functools.partial(functools.reduce, function, held) if len(held) == 2 else by_map(function, held)


def by_bound_method(function, held):
    return starred(types.MethodType(function, held[0]), held[1:])


def by_methodcaller(function, held):
    return functools.partial(operator.methodcaller("__call__", *held), function)


HOLDERS = [
    starred, starred_list, starred_with_no_keywords, by_partial, by_partial_of_the_first, by_map, by_starmap,
    by_reduce, by_bound_method, by_methodcaller,
]  # fmt: skip
every_holder = pytest.mark.parametrize("holder", HOLDERS)

# A function, how many tensors it takes, and its other arguments.
OPERATORS = [
    *((each, 2) for each in (operator.add, operator.sub, operator.truediv, operator.mod, ef.Tensor.__rsub__)),
    *((each, 1, 3) for each in (operator.mul, operator.pow, ef.Tensor.__add__, ef.Tensor.__rtruediv__)),
    *((each, 1) for each in (operator.neg, abs, ef.Tensor.__neg__)),
]
FUNCTIONS = [
    *((each, 1) for each in (ef.tanh, ef.relu, F.relu, F.relu6, F.gelu, F.dropout, ef.Tensor.sigmoid)),
    *((each, 2) for each in (ef.add, ef.mul, ef.maximum, ef.Tensor.sub, ef.Tensor.div)),
    (ef.clamp, 3),
    (ef.Tensor.mul, 1, 3),
    (ef.Tensor.clamp, 1, -0.5, 0.5),
    (ef.softmax, 1, -1),
    (F.layer_norm, 1, WIDTH),
]
VIEWS = [
    (ef.reshape, 1, (-1,)),
    (ef.Tensor.view, 1, -1),
    (ef.Tensor.t, 1),
    (ef.Tensor.T.fget, 1),
    (ef.Tensor.data.fget, 1),
    (ef.detach, 1),
    (ef.Tensor.contiguous, 1),
    (ef.Tensor.float, 1),
    (operator.pos, 1),
    (operator.getitem, 1, slice(None)),
    (operator.getitem, 1, None),
]
MODULES = [
    (nn.ReLU(), 1),
    (nn.Tanh().forward, 1),
    (nn.Add(), 2),
    (nn.LayerNorm(WIDTH).requires_grad_(False), 1),
    (nn.Sequential(nn.Identity(), nn.Flatten(0), nn.Tanh()), 1),
    (nn.Sequential(nn.Tanh()).forward, 1),
]


@every_holder
@pytest.mark.parametrize("cases", ["OPERATORS", "FUNCTIONS", "VIEWS", "MODULES"])
def test_held_arguments_are_not_overwritten(holder, cases):
    for function, count, *others in globals()[cases]:
        watch = Watch()
        call = holder(function, (*(watch() for _ in range(count)), *others))
        for _ in CALLS:
            call().exp()  # a view of a held value is no temporary either
            assert watch.all_intact(), function


@pytest.mark.parametrize(
    "holder",
    [
        lambda function, held, named: lambda: function(*held, **named),
        lambda function, held, named: functools.partial(function, *held, **named),
        lambda function, held, named: lambda call=functools.partial(function, **named): call(*held),  # noqa: B008
        lambda function, held, named: lambda call=functools.partial(function, *held): call(**named),  # noqa: B008
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda new: (ef.tanh, (), {"input": new()}),
        lambda new: (ef.tanh, (new(),), {"out": None}),
        lambda new: (ef.mul, (), {"input": new(), "other": new()}),
        lambda new: (ef.add, (new(),), {"other": new(), "alpha": 2}),
        lambda new: (ef.Tensor.sub, (new(), new()), {"alpha": 2}),
        lambda new: (ef.clamp, (), {"input": new(), "min": 0.0}),
        lambda new: (F.relu, (new(),), {"inplace": False}),
        lambda new: (F.softmax, (), {"input": new(), "dim": 0}),
        lambda new: (F.dropout, (), {"input": new(), "p": 0.5}),
        lambda new: (ef.flatten, (), {"input": new()}),
        lambda new: (nn.Tanh(), (), {"input": new()}),
        lambda new: (nn.Sequential(nn.Tanh()), (), {"input": new()}),
    ],
)
def test_held_keywords_are_not_overwritten(holder, make):
    watch = Watch()
    call = holder(*make(watch))
    for _ in CALLS:
        call().exp()
        assert watch.all_intact()


@pytest.mark.filterwarnings("ignore:.*leaving out dim")
@pytest.mark.parametrize("holder", [starred, by_partial, by_map])
def test_no_function_that_may_reuse_overwrites_what_is_held(holder):
    names = [name for name, each in OP_INFOS.items() if each.inplace is not ef.InPlace.NONE]
    functions = {getattr(owner, name, None) for owner in (ef, F, ef.special, ef.Tensor) for name in names}
    ran = set()
    for function, shape in itertools.product(filter(callable, functions), ("t", "tt", "t1", "ttt")):
        # Any second argument would be taken for a wish to write.
        if function.__name__.endswith("_") or (shape != "t" and "inplace" in signature(function).parameters):
            continue
        watch = Watch(VALUES[:4, :4])
        call = holder(function, tuple(watch() if each == "t" else 1 for each in shape))
        try:
            for _ in CALLS:
                result = [call()]
                if isinstance(result[0], ef.Tensor):
                    result.pop().exp()
        except (TypeError, ValueError, RuntimeError, IndexError):
            continue
        assert watch.all_intact(), function
        ran.add(function)
    assert len(ran) > 200


@needs_counts
@pytest.mark.parametrize("case", FUNCTIONS, ids=lambda case: case[0].__name__)
def test_a_temporary_is_reused_on_every_call(case):
    function, count, *others = case
    call = {  # a starred call would hold it
        0: lambda new, rest: function(new()),
        1: lambda new, rest: function(new(), rest[0]),
        2: lambda new, rest: function(new(), rest[0], rest[1]),
    }[count - 1 + len(others)]
    watch, rest = Watch(), [*(ef.tensor(VALUES) for _ in range(count - 1)), *others]
    for _ in CALLS:
        assert address(call(watch, rest)) == watch.addresses[-1]


@needs_counts
@pytest.mark.parametrize(
    "program",
    [
        lambda new: new().tanh(),
        lambda new: new().view(-1).t().exp(),
        lambda new: ef.add(1, other=new()),
        lambda new: F.softmax(new(), dim=0),
        lambda new: F.softmax(input=new(), dim=0),
        lambda new: nn.Sequential(Made(new), nn.Identity(), nn.Tanh(), nn.ReLU())(None),
    ],
)
def test_a_temporary_is_reused_by_methods_keywords_and_layers(program):
    watch = Watch()
    for _ in CALLS:
        assert address(program(watch)) == watch.addresses[-1]


class Made(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.make = make

    def forward(self, input):
        return self.make()


@pytest.mark.parametrize(
    "register",
    [
        lambda net, kept: net[0].register_forward_hook(lambda module, args, output: kept.append(output)),
        lambda net, kept: net[1].register_forward_pre_hook(lambda module, args: kept.append(args)),
        lambda net, kept: net[1].register_forward_hook(lambda module, args, output: kept.append(args)),
        lambda net, kept: nn.modules.module.register_module_forward_pre_hook(
            lambda module, args: kept.append(args)
        ),
    ],
)
def test_what_a_module_hook_keeps_is_not_overwritten(register):
    watch, kept = Watch(), []
    net = nn.Sequential(Made(watch), nn.Tanh(), nn.ReLU())
    with register(net, kept):
        for _ in CALLS:
            net(None)
    assert watch.all_intact()


@pytest.mark.parametrize("register", ["register_forward_pre_hook", "register_forward_hook"])
@pytest.mark.parametrize("as_tuple", [False, True])
def test_what_a_module_hook_gives_is_not_overwritten(register, as_tuple):
    watch, net = Watch(), nn.Sequential(nn.Identity(), nn.Tanh())
    held = (watch(),)
    getattr(net[0], register)(lambda *_: held if as_tuple and "pre" in register else held[0])
    for _ in CALLS:
        net(ef.ones(1))
        assert watch.all_intact()


def test_a_forward_hook_sees_the_arguments_as_they_came():
    watch, seen = Watch(), []
    net = nn.Sequential(Made(watch), nn.Tanh())
    net[1].register_forward_hook(lambda module, args, output: seen.append(np.array_equal(args[0], VALUES)))
    for _ in CALLS:
        net(None)
    assert seen == [True] * len(CALLS)


class Calling(ef.autograd.Function):
    """The identity, unless `forward` or `backward` gives something else."""

    @staticmethod
    def forward(ctx, input, forward, backward):
        ctx.on_backward = backward
        return forward(ctx, input)

    @staticmethod
    def backward(ctx, grad):
        return ctx.on_backward(ctx, grad), None, None


def passing(ctx, value):
    return value * 1


BEFORE = {
    "leaf": lambda x: x,
    "tanh": ef.tanh,
    "product": lambda x: x * 3,
    "sum": lambda x: x + x,
    "view": lambda x: x.relu().t().t(),
    "fork": lambda x: x.tanh() + x.sigmoid(),
}
every_graph = pytest.mark.parametrize("before", BEFORE.values(), ids=BEFORE)


def backward_repeatedly(run):
    """Gradients add up in place, so a held one that became `.grad` would change too."""
    x = ef.tensor(VALUES, requires_grad=True)
    for _ in CALLS:
        run(x)


@every_graph
@every_holder
def test_a_held_first_gradient_is_not_overwritten(before, holder):
    for function in (ef.Tensor.backward, ef.autograd.backward):
        watch = Watch()
        call = holder(function, (before(ef.tensor(VALUES, requires_grad=True)), watch(), True))
        for _ in CALLS:
            call()
        assert watch.all_intact()


@every_graph
@pytest.mark.parametrize("way", ["hook", "function", "node"])
def test_a_held_gradient_that_is_handed_to_backward_is_not_overwritten(before, way):
    watch = Watch()
    held = (watch(),)

    def run(x):
        y = before(x).view(x.shape)
        if way == "hook":
            y.register_hook(lambda grad: held[0])
        elif way == "node":
            y.grad_fn.register_prehook(lambda grads: held)
        else:
            y = Calling.apply(y, passing, lambda ctx, grad: held[0])
        y.sum().backward()

    backward_repeatedly(run)
    assert watch.all_intact()


@every_graph
@pytest.mark.parametrize("way", ["hook", "function", "node", "module", "retain_grad"])
def test_a_gradient_that_is_kept_is_not_overwritten(before, way):
    kept = []

    def run(x):
        y = before(x).view(x.shape)
        if way == "hook":
            y.register_hook(kept.append)
        elif way == "node":
            y.grad_fn.register_prehook(kept.extend)
        elif way == "function":
            y = Calling.apply(y, passing, lambda ctx, grad: kept.append(grad) or grad)
        elif way == "module":
            layer = nn.Identity()
            layer.register_full_backward_hook(lambda module, given, got: kept.extend((*given, *got)))
            y = layer(y)
        else:
            y.retain_grad()
        (y * ef.tensor(VALUES)).sum().backward()
        kept.extend([y.grad] if way == "retain_grad" else [])

    backward_repeatedly(run)
    assert len(kept) >= len(CALLS)
    assert all(np.array_equal(each, VALUES) for each in kept)


@pytest.mark.parametrize("records", [False, True])
@every_holder
def test_a_custom_forward_overwrites_no_held_argument(holder, records):
    for forward in (lambda ctx, input: input.tanh(), lambda ctx, input: input):
        watch = Watch()
        call = holder(Calling.apply, (watch().requires_grad_(records), forward, passing))
        for _ in CALLS:
            call().exp()
            assert watch.all_intact()


@pytest.mark.parametrize("way", ["saved", "attribute"])
def test_what_a_custom_function_keeps_survives_its_readers(way):
    """Its output goes on as a temporary, and its backward uses what it kept as one."""
    watch = Watch()

    def forward(ctx, input):
        output = watch()
        ctx.save_for_backward(output) if way == "saved" else setattr(ctx, "kept", (output,))
        return output

    def backward(ctx, grad):
        read = (lambda: ctx.saved_tensors) if way == "saved" else (lambda: ctx.kept)
        ef.exp(*read()), read()[0].exp(), next(map(ef.exp, read()))
        return read()[0]

    x = ef.zeros(VALUES.shape, requires_grad=True)
    loss = Calling.apply(x * 1, forward, backward).relu().sum()
    for _ in CALLS:
        assert np.array_equal(ef.autograd.grad(loss, x, retain_graph=True)[0], VALUES)


@needs_counts
@pytest.mark.parametrize("before", [ef.tanh, ef.relu, lambda x: x.tanh().sigmoid()])
@pytest.mark.parametrize("way", ["hook", "function"])
def test_a_temporary_gradient_is_reused_all_the_way_into_the_leaf(before, way):
    watch = Watch()
    for _ in CALLS:
        x = ef.tensor(VALUES, requires_grad=True)
        y = before(x)
        if way == "hook":
            y.register_hook(watch)
        else:
            y = Calling.apply(y, passing, watch)
        y.sum().backward()
        assert address(x.grad) == watch.addresses[-1]
