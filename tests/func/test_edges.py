"""What the programs and the op table leave out: draws, refusals, the loop, and other interpreters."""

import threading

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import func, vmap
from eagerflow._core.mode import current_mode
from eagerflow.autograd import forward_ad, functional, gradcheck, gradgradcheck
from eagerflow.testing import assert_close
from eagerflow.utils.checkpoint import checkpoint
from tests.func.programs import cnn, cube, detached, mlp, normal, per_sample

F = ef.nn.functional
DRAWS = {
    "rand": lambda x: ef.rand(64),
    "randn_like": ef.randn_like,
    "randint": lambda x: ef.randint(100, (64,)),
    "randperm": lambda x: ef.randperm(64),
    "normal": lambda x: ef.normal(x, x),
    "uniform_": lambda x: ef.empty(64).uniform_(),
    "exponential_": lambda x: x.clone().exponential_(),
    "bernoulli": lambda x: (x / 2).bernoulli(),
    "poisson": lambda x: ef.poisson(x * 9),
    "multinomial": lambda x: x.multinomial(64, True),
    "multinomial without replacement": lambda x: x.multinomial(30),
    "dropout": F.dropout,
    "dropout of a constant": lambda x: F.dropout(ef.ones(64)),
    "dropout in attention": lambda x: F.scaled_dot_product_attention(*[x.view(1, 1, 16, 4)] * 3, None, 0.5),
    "gamma": lambda x: ef.distributions.Gamma(x, 1.0).rsample(),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_draws_follow_randomness(name, chunk_size):
    ef.manual_seed(0)
    draw, x = DRAWS[name], ef.ones(3, 64)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(draw)(x)
    twice = vmap(lambda x: ef.stack([draw(x), draw(x)]), randomness="different", chunk_size=chunk_size)
    rows = [*twice(x).flatten(0, 1), *twice(x).flatten(0, 1)]
    assert len({tuple(each.flatten().tolist()) for each in rows}) == 12
    same = vmap(draw, randomness="same", chunk_size=chunk_size)(x)
    assert ef.equal(same[0], same[1]) and ef.equal(same[0], same[2]) and len(same[0].unique()) > 1


def test_nested_levels_draw_each_in_its_own_way():
    for outer, inner in (("same", "different"), ("different", "same"), ("different", "different")):
        found = vmap(vmap(lambda x: x * ef.rand(5), randomness=inner), randomness=outer)(ef.ones(2, 3))
        assert len(found.unique()) == 5 * (2 if outer == "different" else 1) * (
            3 if inner == "different" else 1
        )


def test_dropout_has_one_mask_for_its_value_and_both_derivatives():
    def function(x):
        (output, tangent), pull = func.vjp(lambda x: func.jvp(F.dropout, (x,), (x,)), x)
        return output, tangent, pull((x, x * 0))[0]

    output, *derivatives = vmap(function, randomness="different")(ef.ones(3, 50))
    assert all(ef.equal(output, each) for each in derivatives)


def loops(function, *arguments):
    with ef.profiler.profile() as profile:
        function(*arguments)
    return [each for each in profile.events() if each.name == "vmap_loop"]


def test_the_profiler_shows_a_loop():
    model = cnn(ef)
    assert not loops(per_sample, ef, model, normal(ef, 5, 2, 6, 6), detached(model))
    weighted = vmap(lambda weight: F.nll_loss(ef.ones(2, 3), ef.tensor([0, 1]), weight))
    [loop] = loops(weighted, ef.ones(4, 3))
    assert "nll_loss has no rule" in loop.reason and "4 times" in loop.reason


def test_no_samples():
    model = cnn(ef)
    gradients, losses = per_sample(ef, model, normal(ef, 0, 2, 6, 6), detached(model))
    assert losses.shape == (0,) and gradients["0.weight"].shape == (0, 4, 2, 3, 3)
    assert func.jacrev(ef.sin)(ef.ones(0)).shape == func.jacfwd(ef.sin)(ef.ones(0)).shape == (0, 0)


def test_a_mapped_number_indexes_as_an_int_does():
    x, places, rows = normal(ef, 3, 4, 5, 6), ef.tensor([1, -1, 2]), ef.tensor([0, 2])
    for key in (lambda i: (i, slice(None), rows), lambda i: (..., i), lambda i: (slice(1, 3), rows, i)):

        def read_and_write(x, i, key=key):
            y = x.clone()
            y[key(i)] = x[key(i)] * 2
            return ef.cat([x[key(i)].flatten(), y.flatten()])

        assert ef.equal(vmap(read_and_write)(x, places), ef.stack(list(map(read_and_write, x, places))))
    with pytest.raises(IndexError, match="out of bounds"):
        vmap(lambda x, i: x[i])(x, places * 2)


def test_a_write_after_use_leaves_gradients_right():
    def function(x):
        y = x.exp()
        z = y * y
        y[1:].zero_()
        return z.sum() + y.sum()

    x = normal(ef, 2, 3)
    expected = 2 * (2 * x).exp() + x.exp() * ef.tensor([1, 0, 0])
    assert_close(vmap(func.grad(function))(x), expected)
    assert_close(vmap(func.jacfwd(function))(x), expected)
    assert_close(ef.autograd.grad(vmap(function)(x.requires_grad_()).sum(), x)[0], expected)


def test_autocast_reaches_mapped_ops():
    x, weight = ef.ones(3, 2, 4), ef.ones(5, 4)
    with ef.autocast("cpu"):
        assert vmap(F.linear, (0, None))(x, weight).dtype is ef.bfloat16
        assert func.jvp(F.linear, (x, weight), (x, weight))[1].dtype is ef.bfloat16
        found = vmap(func.grad(lambda weight, x: F.linear(x, weight).sum()), (None, 0))(weight, x)
    assert ef.equal(found, ef.full((3, 5, 4), 2.0))


def test_checkpoints_and_hooks_leave_derivatives_alone():
    model, x = mlp(ef), normal(ef, 2, 3)
    forms = func.jacrev, func.jacfwd, lambda each: vmap(func.jacrev(each))
    expected = [each(model)(x) for each in forms]
    assert_close([each(lambda x: checkpoint(model, x))(x) for each in forms], expected)
    model[2].register_full_backward_hook(lambda *arguments: None)
    assert_close([each(model)(x) for each in forms], expected)


def test_a_constant_sparse_matrix_takes_part():
    dense, x = normal(ef, 4, 4).relu(), normal(ef, 3, 4, 2)
    forms = vmap, func.jacfwd, func.jacrev, lambda each: vmap(func.grad(lambda x: each(x).sin().sum()))
    for form in forms:
        assert_close(form(lambda x: dense.to_sparse() @ x)(x), form(lambda x: dense @ x)(x))
    with pytest.raises(NotImplementedError, match="sparse tensor's values"):
        func.jvp(lambda dense: dense.to_sparse() @ x[0], (dense,), (dense,))


def test_results_have_a_history_only_if_something_outside_needs_one():
    x, scale = normal(ef, 3), normal(ef).requires_grad_()
    for factor in (scale, scale.detach()):
        function = lambda x, factor=factor: (x * factor).sin()  # noqa: E731
        results = func.hessian(function)(x), func.linearize(function, x)[1](x), func.vjp(function, x)[0]
        assert {each.requires_grad for each in results} == {factor.requires_grad}
    found = ef.autograd.grad(func.hessian(lambda x: scale * x**3)(x).sum(), scale)[0]
    assert_close(found, 6 * x.sum())


def test_functionalize_leaves_no_write():
    def function(x):
        y = x * 2
        y[1:].add_(1).relu_()
        return y

    x = ef.tensor([-1.0, -2, 3])
    with ef.profiler.profile() as profile:
        assert func.functionalize(function)(x).tolist() == [-2, 0, 7]
    assert not [each.name for each in profile.events() if each.name.endswith("_")]
    assert func.functionalize(function)(x)._version == 0 < function(x)._version


def test_an_operator_runs_by_its_rule_or_in_a_loop():
    @ef.library.custom_op("test_func::scaled", mutates_args=())
    def scaled(x: ef.Tensor, y: ef.Tensor) -> ef.Tensor:
        return ef.tensor(x.numpy() * y.numpy().sum())

    scaled.register_autograd(lambda ctx, grad: (grad * 2, None))
    x, y = normal(ef, 3, 4).requires_grad_(), ef.ones(2)
    assert len(loops(vmap(scaled, (0, None)), x, y)) == 1
    assert ef.autograd.grad(vmap(scaled, (0, None))(x, y).sum(), x)[0].unique().tolist() == [2]
    ef.library.register_vmap("test_func::scaled", lambda info, dims, x, y: (scaled(x, y).T, 1))
    assert not loops(vmap(scaled, (0, None)), x, y)
    assert_close(vmap(scaled, (1, None))(x, y), 2 * x.T)
    with pytest.raises(NotImplementedError, match="jvp"):
        func.jvp(scaled, (x, y), (x, y))


def test_gradcheck_checks_forward_mode_and_batches():
    x, right = normal(ef, 3).requires_grad_(), cube(ef)
    wrong = cube(ef, jvp=staticmethod(lambda ctx, tangent, _: (tangent, tangent)))
    everything = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(right.apply, (x, 2.0), **everything) and gradcheck(wrong.apply, (x, 2.0))
    assert gradgradcheck(lambda x: x.sin() * x[0], x, check_fwd_over_rev=True)
    with pytest.raises(RuntimeError, match="forward mode mismatch"):
        gradcheck(wrong.apply, (x, 2.0), check_forward_ad=True, check_backward_ad=False)


def test_a_function_may_keep_its_result_on_its_context():
    class Exp(ef.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x.exp()
            return ctx.result

        @staticmethod
        def jvp(ctx, tangent):
            result = tangent * ctx.result
            del ctx.result
            return result

    x = normal(ef, 3).requires_grad_()
    with forward_ad.dual_level():
        assert_close(
            forward_ad.unpack_dual(Exp.apply(forward_ad.make_dual(x, x * 2))).tangent, 2 * x * x.exp()
        )


def test_a_mapped_tensor_prints_all_its_samples():
    texts = []
    vmap(lambda x: texts.append(repr(x[1])) or x)(ef.arange(4).view(2, 2))
    func.jvp(lambda x: texts.append(repr(x * 2)) or x, (ef.ones(1),), (ef.ones(1) * 3,))
    assert texts == ["vmap(samples=2, value=tensor([1, 3]))", "jvp(value=tensor([2.]), tangent=tensor([6.]))"]


def test_a_tensor_that_escapes_is_refused_and_an_error_leaves_no_level_on():
    escaped, errors = [], []

    def elsewhere(x):
        with pytest.raises(RuntimeError, match="belongs to a call of vmap") as error:
            x.sum()
        errors.append(error)

    def function(x):
        escaped.append(x)
        thread = threading.Thread(target=elsewhere, args=(x,))
        thread.start()
        thread.join()
        raise KeyError

    with pytest.raises(KeyError):
        vmap(func.grad(function))(ef.ones(2, 3))
    assert errors and not current_mode().interpreters
    uses = ef.exp, ef.Tensor.tolist, ef.Tensor.zero_, np.asarray, lambda x: x[1:] @ x[1:]
    for use in uses:
        with pytest.raises(RuntimeError, match="belongs to a call of vmap"):
            use(escaped[0].detach())


X = ef.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(ef.sin, 2)(X), ValueError, "in_dim=2"),
        (lambda: vmap(ef.sin, None)(X), ValueError, "at least one Tensor"),
        (lambda: vmap(ef.add, (0,) * 3)(X, X), ValueError, "not compatible"),
        (lambda: vmap(ef.add)(X, 1), ValueError, "cannot map over a int"),
        (lambda: vmap(ef.sin, out_dims=None)(X), ValueError, "out_dims=None"),
        (lambda: vmap(ef.sin, out_dims=3)(X), IndexError, "out of range"),
        (lambda: vmap(lambda x: 1)(X), ValueError, "only return Tensors"),
        (lambda: vmap(ef.sin, randomness="some"), RuntimeError, "randomness must be"),
        (lambda: vmap(ef.sin, chunk_size=0), ValueError, "chunk_size"),
        (lambda: func.grad(ef.sin)(X), RuntimeError, "scalar"),
        (lambda: func.grad(ef.sum)(X.long()), RuntimeError, "floating point"),
        (lambda: func.grad(ef.sum, 1)(X), RuntimeError, "only 1 positional"),
        (lambda: func.grad(ef.sum, has_aux=True)(X), RuntimeError, "has_aux"),
        (lambda: func.jvp(ef.sin, X, X), RuntimeError, "tuple"),
        (lambda: func.jvp(ef.sin, (X,), (X[0],)), RuntimeError, "of shape"),
        (lambda: func.jvp(ef.ones_like, (X,), (X,), strict=True), RuntimeError, "independent"),
        (lambda: func.vjp(ef.sin, X)[1]((X,)), RuntimeError, "structure"),
        (lambda: func.jacrev(ef.sin)(X * 1j), RuntimeError, "real"),
        (lambda: forward_ad.make_dual(X, X), RuntimeError, "no dual level"),
        (lambda: func.functional_call(mlp(ef), {"weight": X}, X, strict=True), RuntimeError, "Unexpected"),
        (lambda: func.stack_module_state([]), RuntimeError, "at least one"),
        (lambda: ef.autograd.grad(X, X, is_grads_batched=True), RuntimeError, "grad_outputs"),
        (lambda: functional.jacobian(ef.sin, X, strategy="both"), ValueError, "strategy"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_functional_call_keeps_ties_and_restores_the_module():
    model = ef.nn.Sequential(ef.nn.Linear(1, 1, bias=False), ef.nn.Linear(1, 1, bias=False))
    model[1].weight = weight = ef.nn.init.ones_(model[0].weight)
    given = {"0.weight": ef.full((1, 1), 3.0)}
    assert func.functional_call(model, given, ef.ones(1)).item() == 9
    assert func.functional_call(model, given, ef.ones(1), tie_weights=False).item() == 3
    with pytest.raises(RuntimeError):
        func.functional_call(model, given, ef.ones(2))
    assert model[0].weight is weight is model[1].weight


def test_batch_norm_without_running_statistics_can_be_mapped():
    model, x = func.replace_all_batch_norm_modules_(ef.nn.BatchNorm1d(3).double()), normal(ef, 2, 4, 3)
    assert_close(vmap(model)(x), ef.stack(list(map(model, x))))
