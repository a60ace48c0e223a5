"""The loops in kernels/, called directly on NumPy arrays, under each instruction set this machine runs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import eagerflow as ef
from eagerflow._backends.native import library
from eagerflow._core.dispatch.backends import forget_plans, only_backends
from eagerflow._core.values.dtype import from_numpy_dtype
from eagerflow._core.values.spec import NUMBER_SPECS, contiguous_spec

if not library.available():
    pytest.skip("the native library is not built", allow_module_level=True)
aten = torch.ops.aten


def forget_library():
    library._load.cache_clear()
    library.function.cache_clear()
    library._brief.cache_clear()
    forget_plans()


@pytest.fixture(autouse=True, params=library.ISAS[: library.ISAS.index(library.isa()) + 1])
def isa(request, monkeypatch):
    monkeypatch.setenv("EAGERFLOW_ISA", request.param)
    forget_library()
    request.addfinalizer(forget_library)
    assert library.isa() == request.param


def spec_of(value):
    if isinstance(value, float):
        return NUMBER_SPECS[float]
    strides = tuple(stride // value.itemsize for stride in value.strides)
    return contiguous_spec((), from_numpy_dtype(value.dtype)).window(value.shape, strides)


def apply(name, *inputs, out=None, threads=2):
    out = np.empty(np.broadcast_shapes(*map(np.shape, inputs)), np.float32) if out is None else out
    plan = library.planned(name, tuple(map(spec_of, (*inputs, out))))
    library.function("map")(plan, out, *inputs, *[None] * (4 - len(inputs)), threads)
    return out


def reduce(name, x, axes, threads=2):
    out = np.empty([1 if axis in axes else size for axis, size in enumerate(x.shape)], np.float32)
    library.function("reduce")(
        library.planned(name, spec_of(out), spec_of(x), axes, 1, 0, False), out, x, threads
    )
    return out


def random_view(rng, shape, dtype=np.float32):
    """Random values of `shape`, with the dimensions in any order in memory, and sometimes gaps."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2], len(shape))
    base = (rng.standard_normal([shape[axis] * steps[axis] for axis in order]) * 30).astype(np.int64)
    base = base.astype(dtype) + (rng.random(base.shape, np.float32) if dtype == np.float32 else 0)
    return base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def random_shape(rng):
    while True:
        shape = rng.choice([1, 2, 3, 7, 8, 17, 33, 64, 131, 600], rng.integers(1, 5))
        if shape.prod() < 150_000:
            return tuple(shape.tolist())


SPECIAL = np.array(
    [0, 1e-45, 1e-40, 1e-20, 1e-6, 1, 20, 88.7, 89, 103, 105, 1e10, np.inf, np.nan], np.float32
)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
EXACTLY = {
    "neg": torch.neg,
    "abs": torch.abs,
    "reciprocal": torch.reciprocal,
    "relu": torch.relu,
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "relu_backward": lambda grad, y: aten.threshold_backward(grad, y, 0),
}
UNARY = {"neg", "abs", "reciprocal", "relu"}


@pytest.mark.parametrize("name", EXACTLY)
def test_exact_functors_on_special_values(name):
    inputs = (SPECIAL,) if name in UNARY else (SPECIAL[:, None], SPECIAL)
    np.testing.assert_array_equal(apply(name, *inputs), EXACTLY[name](*map(torch.tensor, inputs)))


@pytest.mark.parametrize(
    ("name", "ulps"),
    [("sqrt", 0.5), ("rsqrt", 2), ("exp", 2), ("log", 2), ("tanh", 3), ("sigmoid", 3), ("erf", 3)],
)
def test_elementary_functions_over_all_of_float32(name, ulps):
    x = np.concatenate([np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32), SPECIAL])
    exact = getattr(torch, name)(torch.tensor(x).double())
    rounded, got = exact.float().numpy(), apply(name, x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    error = np.abs(got[finite] - exact.numpy()[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= ulps


@pytest.mark.parametrize(
    ("name", "tensors", "numbers", "expected"),
    [
        ("gelu", 1, (), F.gelu),
        ("gelu_tanh", 1, (), lambda x: F.gelu(x, approximate="tanh")),
        ("silu", 1, (), F.silu),
        ("leaky_relu", 1, (0.1,), F.leaky_relu),
        ("clamp_between", 1, (-0.5, 6.0), torch.clamp),
        ("clamp_between", 1, (2.0, 1.0), torch.clamp),
        ("clamp_between", 1, (np.nan, 1.0), torch.clamp),
        ("add_scaled", 2, (0.5,), lambda a, b, alpha: a + alpha * b),
        ("tanh_backward", 2, (), aten.tanh_backward),
        ("sigmoid_backward", 2, (), aten.sigmoid_backward),
        ("gelu_backward", 2, (), aten.gelu_backward),
        ("gelu_tanh_backward", 2, (), lambda grad, x: aten.gelu_backward(grad, x, approximate="tanh")),
        ("silu_backward", 2, (), aten.silu_backward),
        ("leaky_relu_backward", 2, (0.1,), lambda *args: aten.leaky_relu_backward(*args, False)),
        ("hardtanh_backward", 2, (0.0, 1.0), lambda g, x, low, high: g * ~((x <= low) | (x >= high))),
    ],
)
def test_formulas_agree_with_pytorch(name, tensors, numbers, expected):
    x = np.concatenate([np.linspace(-16, 16, 20_001, dtype=np.float32), SPECIAL])
    if name.startswith(("gelu", "silu")):  # PyTorch has NaN in place of their limits
        x = x[~np.isinf(x)]
    inputs = (np.random.default_rng(0).standard_normal(x.size, np.float32), x)[-tensors:]
    want = expected(*(torch.tensor(each).double() for each in inputs), *numbers)
    np.testing.assert_allclose(apply(name, *inputs, *numbers), want, rtol=2e-6, atol=3e-6)


def test_elementwise_loop_on_any_strides():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = random_shape(rng)
        a, out = random_view(rng, shape), random_view(rng, shape)
        b = random_view(rng, [size if rng.random() < 0.6 else 1 for size in shape])
        np.testing.assert_array_equal(apply("sub", a, b, out=out), a - b)
        np.testing.assert_array_equal(
            apply("gelu_backward", a, b, threads=1), apply("gelu_backward", a, b, threads=3)
        )
        expected = b * a
        np.testing.assert_array_equal(apply("mul", b, a, out=a), expected)


def test_nothing_is_written_past_the_end():
    for size in range(1, 35):
        out = np.zeros(64, np.float32)
        apply("add", np.ones(size, np.float32), 1.0, out=out[:size])
        assert out.tolist() == [2] * size + [0] * (64 - size)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
def test_copy_on_any_strides(dtype):
    rng = np.random.default_rng(1)
    for _ in range(100):
        shape = random_shape(rng)
        source = random_view(rng, [size if rng.random() < 0.9 else 1 for size in shape], dtype)
        source, out = np.broadcast_to(source, shape), random_view(rng, shape, dtype)
        library.function("copy")(library.planned("copy", spec_of(out), spec_of(source), ()), out, source, 2)
        np.testing.assert_array_equal(out, source)


def test_reductions_on_any_strides():
    rng = np.random.default_rng(2)
    for _ in range(150):
        shape = random_shape(rng)
        x = np.broadcast_to(random_view(rng, [size if rng.random() < 0.9 else 1 for size in shape]), shape)
        axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
        total = reduce("sum", x, axes)
        error = np.abs(total - x.sum(axes, np.float64, keepdims=True))
        assert (error <= 4e-7 * np.abs(x).sum(axes, keepdims=True)).all()
        np.testing.assert_array_equal(total, reduce("sum", x, axes, threads=1))
        np.testing.assert_array_equal(reduce("amax", x, axes), x.max(axes, keepdims=True))
        np.testing.assert_array_equal(reduce("amin", x, axes), x.min(axes, keepdims=True))


@pytest.mark.parametrize("name", ["sum", "amax", "amin"])
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_reductions_propagate_nan(name, axes):
    for position in [(0, 0), (500, 35), (1000, 70)]:
        x = np.ones((1001, 71), np.float32)
        x[position] = np.nan
        np.testing.assert_array_equal(reduce(name, x, axes), getattr(np, name)(x, axes, keepdims=True))


@pytest.mark.parametrize("axes", [(0,), (0, 1)])
def test_a_sum_of_a_hundred_million_is_accurate(axes):
    x = np.broadcast_to(np.full(10**4, 0.1, np.float32), (10**4, 10**4))
    total = reduce("sum", x, axes)
    np.testing.assert_allclose(total, 10**7 / total.size, rtol=5e-7)


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (1, 1), (5000, 1), (64, 10), (300, 1030)])
def test_matrix_kernels(rows, columns):
    rng = np.random.default_rng(3)
    matrix, row = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(rows, columns), columns])
    out, sums = np.empty_like(matrix), np.ones_like(row)
    library.function("rowwise_add")(out.ctypes.data, matrix.ctypes.data, row.ctypes.data, rows, columns, 2)
    np.testing.assert_array_equal(out, matrix + row)
    library.function("colwise_sum")(sums.ctypes.data, matrix.ctypes.data, rows, columns, 2)
    np.testing.assert_array_equal(sums, matrix.sum(0))
    library.function("set_constant")(out.ctypes.data, out.size, 2.5, 2)
    assert (out == 2.5).all()


def test_philox_gives_the_published_answer_for_a_zero_counter_and_key():
    words = np.empty(64, np.uint32)
    library.function("random_words")(words.ctypes.data, 64, 0, 0, 1)
    assert words[::16].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {"amsgrad": True})])
def test_random_fills_and_updates_agree_with_the_reference(name, options):
    def train(backend):
        generator = ef.Generator().manual_seed(5)
        with only_backends(backend):
            param = ef.randn(20_003, generator=generator, requires_grad=True)
            optimizer = getattr(ef.optim, name)([param], lr=0.1, **options)
            for _ in range(3):
                param.grad = ef.rand(20_003, generator=generator)
                optimizer.step()
        return param.tolist()

    np.testing.assert_allclose(train("native"), train("reference"), atol=5e-6)
