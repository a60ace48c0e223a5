import copy
import pickle

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._backends.native import library
from eagerflow._core.dispatch.backends import only_backends

SHAPES = [(37, 5), (), (3,), (130, 171)]
CONFIGURATIONS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.5), "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"amsgrad": True, "betas": (0.7, 0.6), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"amsgrad": True, "weight_decay": 0.5, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "alpha": 0.9, "maximize": True}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "eps": 1e-3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "maximize": True}),
    ("Adadelta", {"rho": 0.6, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"betas": (0.7, 0.6), "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {}),
    ("NAdam", {"momentum_decay": 2, "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"weight_decay": 0.1, "maximize": True}),
    ("RAdam", {"betas": (0.7, 0.9), "eps": 1e-2, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("ASGD", {"lambd": 0.3, "t0": 2, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {"step_sizes": (4e-3, 0.11), "maximize": True}),
]
FUSED = sorted({name for name, _ in CONFIGURATIONS} - {"AdamW"})
FAST = "native" if library.available() else "reference"


def make_params(T, dtype="float32", shapes=SHAPES):
    rng = np.random.default_rng(0)
    return [T.tensor(rng.standard_normal(shape).astype(dtype), requires_grad=True) for shape in shapes]


def train(T, optimizer, steps=range(5)):
    """Steps on seeded gradients, of which some are missing. Returns the parameters' values."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in steps:
        rng = np.random.default_rng(step)
        optimizer.zero_grad()
        for index, param in enumerate(params):
            if (step + index) % 4:
                param.grad = T.tensor(rng.standard_normal(tuple(param.shape))).to(param.dtype)
        optimizer.step()
    return [np.array(param.tolist()) for param in params]


def assert_close(ours, theirs, tolerance=3e-6):
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
@pytest.mark.parametrize(("dtype", "backend"), [("float32", FAST), ("float32", None), ("float64", FAST)])
def test_steps_agree_with_pytorch(name, options, dtype, backend):
    def run(T):
        params = make_params(T, dtype)
        groups = [{"params": params[:1], "lr": 0.1}, {"params": params[1:]}]
        return train(T, getattr(T.optim, name)(groups, lr=0.01, **options), range(10))

    with only_backends(backend):
        assert_close(run(ef), run(torch), 2e-5 if dtype == "float32" else 1e-12)


@pytest.mark.skipif(FAST != "native", reason="the native library is not built")
@pytest.mark.parametrize("name", FUSED)
def test_a_group_is_one_native_call_and_an_odd_parameter_spoils_no_other(name):
    def fused_calls(params):
        optimizer = getattr(ef.optim, name)(params)
        for param in params:
            param.grad = ef.ones(param.shape, dtype=param.dtype)
        with ef.profiler.profile() as profiler:
            optimizer.step()
        return [event.backend for event in profiler.events() if event.name == f"{name.lower()}_update"]

    assert fused_calls(make_params(ef)) == ["native"]
    assert fused_calls(make_params(ef) + make_params(ef, "float64")) == ["native"] * len(SHAPES)


@pytest.mark.parametrize("name", FUSED)
def test_strided_and_empty_parameters(name):
    def run(T):
        base, other, empty = (each.detach() for each in make_params(T, shapes=[(9, 8), (4, 5), (0, 3)]))
        params = [each.requires_grad_() for each in (base[1:, ::2], other.T, empty)]
        return [*train(T, getattr(T.optim, name)(params, lr=0.1)), base.tolist()]

    assert_close(run(ef), run(torch))


def test_the_thread_count_changes_nothing():
    before, results = ef.get_num_threads(), []
    try:
        for threads in (1, 3):
            ef.set_num_threads(threads)
            results.append(train(ef, ef.optim.AdamW(make_params(ef, shapes=[(301, 173), (7,), (9001,)]))))
    finally:
        ef.set_num_threads(before)
    assert_close(*results, tolerance=0)


@pytest.mark.skipif(FAST != "native", reason="the native library is not built")
def test_decaying_state_reaches_zero_without_becoming_subnormal():
    param = ef.ones(20, requires_grad=True)
    optimizer = ef.optim.Adam([param])
    param.grad = ef.full((20,), 1e-36)
    for _ in range(60):
        optimizer.step()
        param.grad.zero_()
        average = optimizer.state[param]["exp_avg"].tolist()[0]
        assert average == 0 or average >= ef.finfo(ef.float32).tiny
    assert average == 0


def test_a_step_between_forward_and_backward_spoils_no_saved_value():
    params = make_params(ef)
    expected = [2 * np.array(param.tolist()) for param in params]
    loss = sum((param * param).sum() for param in params)
    train(ef, ef.optim.Adam(params, lr=1))
    assert_close([grad.tolist() for grad in ef.autograd.grad(loss, params)], expected)


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
def test_state_dict_has_the_layout_of_pytorch(name, options):
    dicts = []
    for T in (ef, torch):
        optimizer = getattr(T.optim, name)(zip("abcd", make_params(T)), **options)
        train(T, optimizer)
        dicts.append(optimizer.state_dict())
    ours, theirs = dicts
    assert ours["param_groups"] == theirs["param_groups"]
    assert ours["state"].keys() == theirs["state"].keys()
    for number, state in theirs["state"].items():
        assert list(ours["state"][number]) == list(state)
        assert_close(
            *([value.tolist() for value in each.values()] for each in (ours["state"][number], state)), 1e-4
        )


def carried(value, T):
    """A checkpoint with its tensors in the other library."""
    if isinstance(value, dict):
        return {key: carried(each, T) for key, each in value.items()}
    if isinstance(value, list):
        return [carried(each, T) for each in value]
    return T.tensor(value.detach().numpy()) if hasattr(value, "numpy") else value


def descend(optimizer, steps):
    """The losses of some steps down a curved valley."""
    x, y = optimizer.param_groups[0]["params"][:2]

    def closure():
        optimizer.zero_grad()
        loss = ((1 - x) ** 2).sum() + 5 * ((y - x * x) ** 2).sum()
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(steps)]


LINE_SEARCHES = [
    ("LBFGS", {"lr": 0.1, "max_iter": 3, "history_size": 4}),
    ("LBFGS", {"max_iter": 4, "line_search_fn": "strong_wolfe"}),
    ("LBFGS", {"lr": 50, "max_iter": 3, "max_eval": 30, "line_search_fn": "strong_wolfe"}),
    ("LBFGS", {"lr": 1e-3, "max_iter": 3, "max_eval": 9, "line_search_fn": "strong_wolfe"}),
]


@pytest.mark.parametrize(("source", "target"), [(ef, torch), (torch, ef)])
@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS + LINE_SEARCHES)
def test_the_other_library_continues_from_a_checkpoint(source, target, name, options):
    params = make_params(source, "float64", [(2, 3), (3,), (2,)])
    first = getattr(source.optim, name)(params, **options)
    descend(first, 2)
    second = getattr(target.optim, name)([each.requires_grad_() for each in carried(params, target)], lr=9)
    second.load_state_dict(carried(first.state_dict(), target))
    assert_close(descend(first, 4), descend(second, 4), 1e-6)


def test_lbfgs_converges_and_backs_away_from_nan():
    x = ef.tensor([4.0, 0.3], requires_grad=True)
    optimizer = ef.optim.LBFGS([x], lr=100, max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert_close(x.tolist(), [1, 1], 1e-2)


@pytest.mark.parametrize("name", FUSED)
def test_complex_parameters(name):
    def run(T):
        param = T.tensor([1 + 2j, -3j, 0.5], requires_grad=True)
        optimizer = getattr(T.optim, name)([param], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (param * param - 1j).abs().sum().backward()
            optimizer.step()
        return param.tolist()

    assert_close(run(ef), run(torch))


def test_many_parameters_in_one_group():
    results = [train(T, T.optim.NAdam(make_params(T, shapes=[(2,)] * 700)), range(2)) for T in (ef, torch)]
    assert_close(*([each] for each in results))


def test_a_users_own_optimizer():
    from eagerflow.optim.optimizer import Optimizer, required

    class Sign(Optimizer):
        def __init__(self, params, lr=required):
            super().__init__(params, {"lr": lr})

        @ef.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    param.add_(param.grad.sign(), alpha=-group["lr"])

    param = ef.ones(2, requires_grad=True)
    param.grad = ef.tensor([3.0, -2.0])
    Sign([{"params": param, "lr": 0.5}]).step()
    assert param.tolist() == [0.5, 1.5]
    with pytest.raises(ValueError, match="required option 'lr'"):
        Sign([param])


def reloaded(optimizer):
    params = [param.detach().clone().requires_grad_() for param in optimizer.param_groups[0]["params"]]
    fresh = type(optimizer)(params, lr=123)
    fresh.load_state_dict(optimizer.state_dict())
    return fresh


@pytest.mark.parametrize(
    "duplicate", [reloaded, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
@pytest.mark.parametrize(("name", "options"), [CONFIGURATIONS[2], CONFIGURATIONS[8]])
def test_a_duplicate_continues_alike_and_independently(duplicate, name, options):
    optimizer = getattr(ef.optim, name)(make_params(ef), **options)
    optimizer.register_step_post_hook(lambda *arguments: None)
    train(ef, optimizer)
    other = duplicate(optimizer)
    assert_close(train(ef, optimizer, range(5, 8)), train(ef, other, range(5, 8)), tolerance=0)


def test_an_old_checkpoint_loads():
    optimizer = ef.optim.Adam(make_params(ef))
    train(ef, optimizer)
    saved = copy.deepcopy(optimizer.state_dict())
    del saved["param_groups"][0]["maximize"]
    for state in saved["state"].values():
        state.update(step=int(state["step"]), exp_avg=state["exp_avg"].double())
    other = reloaded(optimizer)
    other.load_state_dict(saved)
    assert_close(train(ef, optimizer), train(ef, other), tolerance=0)


def test_state_of_another_model_is_refused_before_anything_is_written():
    source = ef.optim.Adam(make_params(ef, shapes=[(3,), (4,)]))
    train(ef, source)
    with pytest.raises(ValueError, match="sizes"):
        ef.optim.Adam(make_params(ef)).load_state_dict(source.state_dict())
    params = make_params(ef, shapes=[(3,), (400,)])
    optimizer, before = ef.optim.Adam(params), params[0].tolist()
    optimizer.load_state_dict(source.state_dict())
    with pytest.raises(RuntimeError, match="optimizer state"):
        train(ef, optimizer, [1])
    assert params[0].tolist() == before


def test_closure_records_even_under_no_grad():
    param = ef.ones(2, requires_grad=True)

    def closure():
        loss = (param * param).sum()
        loss.backward()
        return loss

    with ef.no_grad():
        assert ef.optim.SGD([param], lr=ef.tensor(0.25)).step(closure).item() == 2
    assert param.tolist() == [0.5, 0.5]


def test_zero_grad_can_keep_the_tensors():
    param = ef.ones(2, requires_grad=True)
    grad = param.grad = ef.ones(2)
    ef.optim.SGD([param]).zero_grad(set_to_none=False)
    assert param.grad is grad
    assert grad.tolist() == [0, 0]


def test_hooks_run_once_and_can_be_removed():
    class Derived(ef.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    calls, optimizer = [], Derived(make_params(ef))
    handle = optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
    optimizer.register_step_post_hook(lambda *arguments: calls.append("step"))
    assert optimizer.step() == 7
    handle.remove()
    assert optimizer.step() is None
    optimizer.register_state_dict_pre_hook(lambda _: calls.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: calls.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda _: calls.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    assert calls == ["step", "step", "first", "second", "loaded"]


def test_a_step_inside_a_parameter_scope_raises():
    scope = ef.nn.ParameterScope()
    with scope:
        layer = ef.nn.Linear(2, 2)
    optimizer = ef.optim.Adam(layer.parameters())
    with scope, pytest.raises(RuntimeError, match="leave the `with` block"):
        train(ef, optimizer)
    assert not optimizer.state


@pytest.mark.parametrize(
    "build",
    [
        lambda T, p: T.optim.SGD(p),
        lambda T, p: T.optim.SGD([]),
        lambda T, p: T.optim.SGD([1.0]),
        lambda T, p: T.optim.SGD([p * 2]),
        lambda T, p: T.optim.SGD([{"params": {p}}]),
        lambda T, p: T.optim.SGD([{"params": p}, {"params": p}]),
        lambda T, p: T.optim.SGD([("a", p), T.ones(1)]),
        lambda T, p: T.optim.SGD([p], lr=-1),
        lambda T, p: T.optim.SGD([p], lr=T.ones(2)),
        lambda T, p: T.optim.SGD([p], nesterov=True),
        lambda T, p: T.optim.Adam([p], betas=(0.9, 1.0)),
        lambda T, p: T.optim.AdamW([p], eps=float("nan")),
        lambda T, p: T.optim.Adadelta([p], rho=2),
        lambda T, p: T.optim.Rprop([p], etas=(1.1, 1.2)),
        lambda T, p: T.optim.RMSprop([p], alpha=-1),
        lambda T, p: T.optim.LBFGS([{"params": p}, {"params": T.ones(1)}]),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(build):
    with pytest.raises((TypeError, ValueError)) as expected:
        build(torch, torch.ones(2, requires_grad=True))
    with pytest.raises(expected.type):
        build(ef, ef.ones(2, requires_grad=True))


def test_unsupported_options_raise():
    with pytest.raises(NotImplementedError, match="differentiable"):
        ef.optim.Adam(make_params(ef), differentiable=True)


@pytest.mark.parametrize("with_indices", [False, True])
def test_lists_are_grouped_for_foreach_steps_as_in_pytorch(with_indices):
    def grouped(T):
        tensors = [T.ones(1), T.ones(2).double(), T.ones(3)]
        groups = T.optim.Optimizer._group_tensors_by_device_and_dtype([tensors, [None] * 3, []], with_indices)
        return {
            key[1].itemsize: ([*map(len, lists[0])], lists[1:], at) for key, (lists, at) in groups.items()
        }

    assert grouped(ef) == grouped(torch)


def test_a_subclass_decides_what_an_old_checkpoint_lacks():
    class Newer(ef.optim.Optimizer):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("clipped", False)

    optimizer = Newer([ef.ones(1)], {"clipped": True, "other": 3})
    optimizer.load_state_dict({"state": {}, "param_groups": [{"params": [0]}]})
    assert (optimizer.param_groups[0]["clipped"], optimizer.param_groups[0]["other"]) == (False, 3)
