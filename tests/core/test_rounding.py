"""Compositions round once. This is what `conformance/precision.py` has no samples for."""

import inspect

import numpy as np
import pytest
import torch

import eagerflow as ef
import eagerflow.distributions as D
import eagerflow.nn.functional as F
from eagerflow import nn
from eagerflow._backends.onednn.backend import _has_bfloat16, usable
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow.vision.ops import stochastic_depth
from eagerflow.vision.transforms import InterpolationMode
from eagerflow.vision.transforms import functional as TF
from tests.conformance import ops
from tests.nn.test_inplace_layers import needs_reuse

HALVES = [ef.float16, ef.bfloat16]
IMAGE, ROWS = (2, 3, 8, 8), (40, 7)


def attention_weights(x):
    eye = ef.eye(7, dtype=x.dtype)
    options = eye.repeat(3, 1), None, None, None, False, 0.0, eye, None
    return F.multi_head_attention_forward(x, x, x, 7, 1, *options)[1]


def normalised(apply):
    def weight(*values):
        layer = apply(nn.Linear(7, 40, bias=False).eval())
        slots = [(owner, name) for owner in layer.modules() for name in owner._parameters if name != "bias"]
        for (owner, name), value in zip(slots, values, strict=True):
            owner._parameters[name] = value
        for buffer in layer.buffers():
            buffer.data = buffer.bfloat16().to(values[0].dtype)
        return layer.weight

    return weight


# A function, and the shapes of its arguments, which lie between 0.1 and 0.9.
CASES = {
    "affine_grid": (lambda theta: F.affine_grid(theta, (2, 1, 30, 50)), (2, 2, 3)),
    "alpha_dropout": (lambda x: F.alpha_dropout(x, 0.3, True), IMAGE),
    "dropout": (lambda x: F.dropout(x, 0.3), IMAGE),
    "dropout1d": (lambda x: F.dropout1d(x, 0.3), ROWS),
    "dropout2d": (lambda x: F.dropout2d(x.clone(), 0.3, inplace=True), IMAGE),
    "dropout3d": (lambda x: F.dropout3d(x, 0.3), IMAGE),
    "elu": (lambda x: F.elu(-x, -0.7), ROWS),
    "embedding": (lambda w: F.embedding(ef.arange(3001) % 2, w, scale_grad_by_freq=True), ROWS),
    "fold": (lambda x: F.fold(x, (6, 6), 3), (2, 18, 16)),
    "grouped_mm": (F.grouped_mm, (2, 8, 16), (2, 16, 8)),
    "gumbel_softmax": (lambda x: F.gumbel_softmax(x, 0.1), ROWS),
    "index_add": (lambda x, y: x.index_add(0, ef.arange(40) % 3, y, alpha=0.3), ROWS, ROWS),
    "lp_pool1d": (lambda x: F.lp_pool1d(x, 20, 3), ROWS),
    "lp_pool2d": (lambda x: F.lp_pool2d(x, 20, 3), IMAGE),
    "lp_pool3d": (lambda x: F.lp_pool3d(x, 20, 2), IMAGE),
    "rrelu": (lambda x: F.rrelu(-x), ROWS),
    "upsample": (lambda x: F.upsample(x, 13, mode="bicubic"), IMAGE),
    "by a count": (lambda x: x / ef.full((7,), 70001), ROWS),
    "by a float32 scale": (lambda x: x * ef.tensor(70000.0), ROWS),
    "many windows": (lambda x: x.unfold(0, 300, 1), (700,)),
    "einsum": (lambda a, b, c: ef.einsum("ij,ij,ij->ij", a, b, c), ROWS, ROWS, ROWS),
    "weight_norm": (normalised(nn.utils.weight_norm), (40, 1), ROWS),
    "parametrized weight_norm": (normalised(nn.utils.parametrizations.weight_norm), (40, 1), ROWS),
    "spectral_norm": (normalised(nn.utils.parametrizations.spectral_norm), ROWS),
    "stochastic_depth": (lambda x: stochastic_depth(x, 0.3, "row"), ROWS),
    "normalize": (lambda x: TF.normalize(x, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), IMAGE),
    "normalize in place": (lambda x: TF.normalize(x.clone(), 0.485, 0.229, True), IMAGE),
    "rgb_to_grayscale": (TF.rgb_to_grayscale, IMAGE),
    "adjust_brightness": (lambda x: TF.adjust_brightness(x, 0.7), IMAGE),
    "adjust_contrast": (lambda x: TF.adjust_contrast(x, 1.3), IMAGE),
    "adjust_saturation": (lambda x: TF.adjust_saturation(x, 1.3), IMAGE),
    "adjust_hue": (lambda x: TF.adjust_hue(x, 0.2), IMAGE),
    "resize": (lambda x: TF.resize(x, 5), IMAGE),
    "rotate": (lambda x: TF.rotate(x, 20, InterpolationMode.BILINEAR), IMAGE),
}
FAMILIES = {
    "Bernoulli": lambda a, b: D.Bernoulli(a),
    "Beta": D.Beta,
    "Binomial": lambda a, b: D.Binomial(100, logits=a),
    "Categorical": lambda a, b: D.Categorical(logits=a),
    "Categorical of probs": lambda a, b: D.Categorical(a),
    "Cauchy": D.Cauchy,
    "Dirichlet": lambda a, b: D.Dirichlet(a),
    "Exponential": lambda a, b: D.Exponential(a),
    "Gamma": D.Gamma,
    "Geometric": lambda a, b: D.Geometric(a),
    "Gumbel": D.Gumbel,
    "HalfNormal": lambda a, b: D.HalfNormal(a),
    "Independent": lambda a, b: D.Independent(D.Normal(a, b), 1),
    "Laplace": D.Laplace,
    "LogNormal": D.LogNormal,
    "Mixture": lambda a, b: D.MixtureSameFamily(D.Categorical(b), D.Normal(a, b)),
    "Multinomial": lambda a, b: D.Multinomial(30, a),
    "MultivariateNormal": lambda a, b: D.MultivariateNormal(a, scale_tril=b[:7].tril()),
    "Normal": D.Normal,
    "OneHotCategorical": lambda a, b: D.OneHotCategorical(logits=a),
    "Poisson": lambda a, b: D.Poisson(a),
    "ContinuousBernoulli": lambda a, b: D.ContinuousBernoulli(logits=a),
    "FisherSnedecor": lambda a, b: D.FisherSnedecor(a * 16, b * 16),
    "GeneralizedPareto": lambda a, b: D.GeneralizedPareto(a, b, a / 4),
    "HalfCauchy": lambda a, b: D.HalfCauchy(a),
    "InverseGamma": lambda a, b: D.InverseGamma(a * 16, b),
    "Kumaraswamy": D.Kumaraswamy,
    "LKJCholesky": lambda a, b: D.LKJCholesky(3, a),
    "LogisticNormal": D.LogisticNormal,
    "LowRank": lambda a, b: D.LowRankMultivariateNormal(a, a[:7, :2], b),
    "Pareto": lambda a, b: D.Pareto(a, b * 16),
    "VonMises": D.VonMises,
    "Weibull": lambda a, b: D.Weibull(a, b * 4),
    "StudentT": lambda a, b: D.StudentT(a * 16, a, b),
    "Transformed": lambda a, b: D.TransformedDistribution(
        D.Normal(a, b), [D.AffineTransform(a, b), D.SigmoidTransform()]
    ),
    "Uniform": lambda a, b: D.Uniform(-a, b),
}


def drawn(half, dtype, *shapes):
    rng = np.random.default_rng(0)
    return [ef.tensor(rng.uniform(0.1, 0.9, each)).to(half).to(dtype).requires_grad_() for each in shapes]


def assert_rounded(got, exact, half):
    assert got.dtype is (half if exact.dtype is ef.float32 else exact.dtype)
    got, rounded, exact = (each.detach().double().numpy() for each in (got, exact.to(got.dtype), exact))
    slack = 1e-6 * np.abs(exact).max(where=np.isfinite(exact), initial=0)
    with np.errstate(invalid="ignore"):
        near = np.abs(got - exact) <= np.abs(rounded - exact) + slack
    assert (near | (got == rounded) | (np.isnan(got) & np.isnan(exact))).all()


def evaluated(function, inputs):
    ef.manual_seed(0)
    return function(*inputs)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_float32s_rounded_once(name, half):
    function, *shapes = CASES[name]

    def results(dtype):
        inputs = drawn(half, dtype, *shapes)
        output = evaluated(function, inputs)
        return output, *ef.autograd.grad(output, inputs, drawn(half, dtype, output.shape))

    for got, exact in zip(results(half), results(ef.float32), strict=True):
        assert_rounded(got, exact, half)


@pytest.mark.parametrize("name", CASES)
def test_autocast_changes_nothing_inside(name):
    function, *shapes = CASES[name]
    inputs = drawn(ef.float32, ef.float32, *shapes)
    with ef.autocast("cpu"):
        got = evaluated(function, inputs)
    assert got.dtype is ef.float32
    assert ef.equal(got, evaluated(function, inputs))


def test_every_function_is_swept():
    entries = [ops.ENTRIES[name] for name in ops.NAMES]
    swept = {each.name.rpartition(".")[2] for entry in entries for each in (entry, *(entry.aliases or ()))}
    swept |= {"fftfreq", "rfftfreq", "fractional_max_pool3d", *CASES}  # no tensor; and a module's sample
    swept |= {"rnn_tanh_cell", "rnn_relu_cell", "gru_cell", "lstm_cell"}  # as their modules
    swept |= {"svd_lowrank", "pca_lowrank"}  # which refuse half precision, as `qr` does
    swept |= {"dsmm", "native_norm", "smm", "spmm", "sspaddmm"}  # in tests/sparse
    swept |= {f"{name}_with_indices" for name in swept if "max_pool" in name} | {"native_channel_shuffle"}
    swept |= {"conv_tbc", "scaled_mm"}  # `conv1d` transposed; and one that is told its dtype
    takes_floats = ("input", "A", "x", "tensor")
    computes_nothing = """
        bernoulli coalesce detach get_device multi_out multinomial numel resize_as_sparse
        poisson rand_like randint_like randn_like resize_as select_copy slice_copy split_copy zero
        dequantize int_repr q_per_channel_axis q_per_channel_scales q_per_channel_zero_points q_scale
        q_zero_point handle_torch_function has_torch_function has_torch_function_unary
        has_torch_function_variadic
    """
    for namespace in (ef, F, ef.linalg, ef.special, ef.fft):
        for name in getattr(namespace, "__all__", None) or [each for each in dir(F) if each[0] != "_"]:
            function = getattr(namespace, name)
            if inspect.isfunction(function) and not name.startswith(("_", "is_")):
                first = next(iter(inspect.signature(function).parameters), None)
                if namespace is not ef or first in takes_floats:
                    assert name.rstrip("_") in {*swept, *computes_nothing.split()}, f"add {name} to CASES"


def statistics(distribution, other, value):
    formulas = [
        lambda: distribution.log_prob(value), lambda: distribution.cdf(value), distribution.entropy,
        lambda: distribution.mean, lambda: distribution.variance, lambda: distribution.stddev,
        lambda: D.kl_divergence(distribution, other),
    ]  # fmt: skip
    for formula in formulas:
        try:
            yield formula()
        except NotImplementedError:
            continue


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("name", FAMILIES)
def test_distributions_round_once(name, half):
    ef.manual_seed(0)
    make = FAMILIES[name]
    sample = make(*drawn(half, half, ROWS, ROWS)).sample()

    def results(dtype):
        a, b = drawn(half, dtype, ROWS, ROWS)
        distribution = make(a, b)
        distribution._validate_args = dtype is half  # a rounded simplex is none in float32
        value = sample.to(dtype) if sample.is_floating_point() else sample
        return list(statistics(distribution, make(b, a), value))

    exact = results(ef.float32)
    for got, wanted in zip(results(half), exact, strict=True):
        assert_rounded(got, wanted, half)
    with ef.autocast("cpu", half):
        for got, wanted in zip(results(ef.float32), exact, strict=True):
            np.testing.assert_array_equal(got.detach().numpy(), wanted.detach().numpy())


def test_a_half_distribution_follows_later_changes_and_spares_a_users_parts():
    categorical = D.Categorical(logits=ef.zeros(4, dtype=ef.bfloat16))
    categorical.logits[1] = -ef.inf
    assert categorical.log_prob(ef.tensor(1)).item() == -ef.inf

    class Layer(D.ExpTransform):
        def _inverse(self, y):
            assert y.dtype is ef.bfloat16
            return y.log()

    base = D.Normal(ef.full((3,), 9, dtype=ef.bfloat16), 0.1)
    for transform in (Layer(), D.TanhTransform(cache_size=1)):
        squashed = D.TransformedDistribution(base, transform)
        assert squashed.log_prob(squashed.rsample()).isfinite().all()


def test_attention_weights_do_not_overflow():
    (x,) = drawn(ef.float16, ef.float16, ROWS)
    assert_rounded(attention_weights(x * 512), attention_weights(x.float() * 512), ef.float16)


def test_a_scaled_product_does_not_overflow():
    q = ef.full((1, 64, 64), 40.0, dtype=ef.float16)
    z = ef.full_like(q, ef.nan)
    for got in (
        ef.baddbmm(z, q, q.mT, beta=0, alpha=0.125),
        ef.baddbmm(z, q, q.mT, beta=0, alpha=0.125, out=ef.empty_like(z)),
        z.clone().baddbmm_(q, q.mT, beta=0, alpha=0.125),
    ):
        assert got.dtype is ef.float16
        assert (got == 12800).all()


PRODUCTS = {
    "baddbmm": (lambda c, a, b: ef.baddbmm(c, a, b, beta=-9, alpha=0.3), (40,), (2, 50, 60), (2, 60, 40)),
    "addmm": (lambda c, a, b: ef.addmm(-c, a, b, alpha=0.03), (40,), (50, 60), (60, 40)),
    "addmv": (lambda c, a, b: ef.addmv(-c, a, b, alpha=0.03), (150,), (150, 160), (160,)),
    "linear": (lambda c, a, b: F.linear(a, b, c * -16), (50, 40), (50, 60), (40, 60)),
    "broadcast matmul": (ef.matmul, (50, 60), (3, 60, 40)),
    "einsum": (lambda a, b: ef.einsum("ij,kj->ik", a, b), (50, 60), (40, 60)),
    "conv_transpose2d": (
        lambda c, x, w: F.conv_transpose2d(x, w, c * -4, 2), (16,), (2, 16, 6, 6), (16, 16, 3, 3),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", PRODUCTS)
def test_bfloat16_products_round_once_and_widen_no_factor(name):
    function, *shapes = PRODUCTS[name]

    def results(dtype):
        inputs = drawn(ef.bfloat16, dtype, *shapes)
        output = function(*inputs)
        return output, *ef.autograd.grad(output, inputs, drawn(ef.bfloat16, dtype, output.shape))

    for got, exact in zip(results(ef.bfloat16), results(ef.float32), strict=True):
        assert_rounded(got, exact, ef.bfloat16)
    inputs = drawn(ef.bfloat16, ef.bfloat16, *shapes)
    with ef.profiler.profile() as profile:
        function(*inputs)
    if usable() and _has_bfloat16():
        copied = [each.input_shapes[0] for each in profile.events() if each.name in ("copy", "reorder")]
        assert list(max(shapes[-2:], key=np.prod)) not in copied
        assert {"onednn", "native"} & {each.backend for each in profile.events()}


def test_autocast_leaves_solvers_and_grids_in_float32():
    points = ef.linspace(0, 1, 50)
    A = ef.stack([points**power for power in range(4)], 1)
    with ef.autocast("cpu"):
        solution = ef.linalg.lstsq(A, (A * ef.tensor([1.0, 2, 3, 4])).sum(1, True)).solution
        grid = F.affine_grid(ef.eye(2, 3)[None], (1, 1, 512, 512), align_corners=True)
        vector = ef.addmv(points, A, A[0].bfloat16())
    assert ef.allclose(solution.flatten(), ef.tensor([1.0, 2, 3, 4]), atol=1e-3)
    assert ef.allclose(grid[0, 0, :, 0], ef.linspace(-1, 1, 512), atol=1e-6)
    assert ef.equal(vector, points + 1)


@pytest.mark.parametrize("half", HALVES)
def test_writes_and_mixed_dtypes_are_checked_as_in_float32(half):
    x, column = ef.ones(3, dtype=half), ef.ones(2, 1, dtype=half)
    with pytest.raises(RuntimeError, match="shape"):
        x.addcmul_(column, column)
    with pytest.raises(RuntimeError, match="dtype"):
        ef.cross(x, x.float())
    assert F.mse_loss(x, x.float()).dtype is ef.float32
    assert x.lerp_(x.float() * 3, 0.5) is x
    assert x.tolist() == [2, 2, 2]


def test_a_function_that_writes_an_argument_cannot_be_wrapped():
    with pytest.raises(TypeError, match="would write into a copy"):
        rounds_once(F.relu)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "softmax", "erfinv", "cumprod"])
def test_second_derivatives_pass_through_a_recomputed_output(name):
    def curvature(dtype):
        (x,) = drawn(ef.float16, dtype, (5,))
        output = getattr(x, name)(*[0] * (name in ("softmax", "cumprod")))
        (slope,) = ef.autograd.grad(output[-1], x, create_graph=True)
        return ef.autograd.grad(slope[-1] + slope[0] * 2, x)[0]

    assert ef.allclose(curvature(ef.float16).float(), curvature(ef.float32), 4e-3, 1e-4)


@needs_reuse
def test_a_half_relu_still_takes_over_a_temporary():
    (x,) = drawn(ef.bfloat16, ef.bfloat16, ROWS)
    with ef.profiler.profile() as profile:
        F.relu(x + 1)
    assert profile.events()[-1].inplace is ef.InPlace.NON_RESTRICTING


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Adagrad", "Adadelta"])
def test_float16_parameters_keep_their_squared_gradients(name):
    def trained(dtype):
        weight = ef.zeros(3, dtype=dtype, requires_grad=True)
        optimizer = getattr(ef.optim, name)([weight], lr=0.1)
        for _ in range(20):
            weight.grad = ef.tensor([2.0**-13, 1, 512], dtype=dtype)
            optimizer.step()
        return weight.detach().float()

    assert ef.allclose(trained(ef.float16), trained(ef.float32), 5e-3, 1e-7)


def test_lbfgs_takes_products_that_float16_cannot_hold():
    weight = ef.full((2,), 300.0, dtype=ef.float16, requires_grad=True)
    optimizer = ef.optim.LBFGS([weight], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = weight.float().square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert weight.abs().max() < 0.1


# What float32 can hold, though a step on the way to it cannot.
EXTREMES = {
    "addcmul": (lambda T, x: T.addcmul(x, x, x, value=1e-20), [1e25, -3e24]),
    "addcdiv": (lambda T, x: T.addcdiv(x, x, 1 / x.detach(), value=1e-20), [1e25, -3e24]),
    "elu": (lambda T, x: T.nn.functional.elu(x), [-20.0, -60]),
    "selu": (lambda T, x: T.selu(x), [-20.0, -60]),
    "celu": (lambda T, x: T.celu(x, 2.0), [-40.0, -60]),
    "cosine_embedding_loss": (
        lambda T, x: T.nn.functional.cosine_embedding_loss(x, x.flip(0), T.tensor(1)), [1e12, -3e12],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", EXTREMES)
def test_float32_neither_overflows_nor_cancels_on_the_way(name):
    function, values = EXTREMES[name]

    def results(T, dtype):
        x = T.tensor(values, dtype=dtype, requires_grad=True)
        output = function(T, x)
        return [each.detach().numpy() for each in (output, *T.autograd.grad(output.sum(), x))]

    for got, exact in zip(results(ef, ef.float32), results(torch, torch.float64), strict=True):
        np.testing.assert_allclose(got, exact, rtol=2e-5)


def _cell(name, gates, states=1):
    def call(x, h, w, u, b):
        hx = h if states == 1 else (h, h)
        return getattr(ef, name)(x, hx, w, u, b, None if gates == 3 else b)

    return call, [(130, 96), (130, 90), (gates * 90, 96), (gates * 90, 90), (gates * 90,)]


LARGE_PRODUCTS = {
    "rnn_relu_cell": _cell("rnn_relu_cell", 1),
    "rnn_tanh_cell": _cell("rnn_tanh_cell", 1),
    "gru_cell": _cell("gru_cell", 3),
    "lstm_cell": _cell("lstm_cell", 4, 2),
    "lstm": (
        lambda x, h, *weights: ef.lstm(x, (h, h), weights, True, 1, 0.0, False, False, False),
        [(9, 16, 96), (1, 16, 32), (128, 96), (128, 32), (128,), (128,)],
    ),
    "multi_dot": (lambda *each: ef.linalg.multi_dot(each), [(110, 120), (120, 100), (100, 130), (130, 140)]),
    "matrix_power": (lambda x: ef.matrix_power(x, 5), [(110, 110)]),
    "cdist": (ef.cdist, [(2, 110, 100), (120, 100)]),
    "addmv": (ef.addmv, [(30,), (30, 40), (40,)]),
    "matrix_norm": (lambda x: ef.linalg.matrix_norm(x, 1), [(5, 300, 40)]),
}


@pytest.mark.parametrize("name", LARGE_PRODUCTS)
def test_reading_bfloat16_factors_as_they_are_still_rounds_once(name):
    function, shapes = LARGE_PRODUCTS[name]
    generator = ef.Generator().manual_seed(0)
    operands = [(ef.randn(shape, generator=generator) / 4).bfloat16() for shape in shapes]
    results = function(*operands), function(*[each.double() for each in operands])
    for found, exact in zip(*[each if isinstance(each, tuple) else (each,) for each in results]):
        assert found.dtype is ef.bfloat16 and found.shape == exact.shape
        assert ((found.double() - exact).abs() <= exact.abs() / 256 + 2e-6 * exact.abs().max()).all()
