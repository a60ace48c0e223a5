"""The table of dtypes, and the float8 and wide unsigned ones, against PyTorch."""

import copy
import io
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.values import dtype as dtypes
from eagerflow.serialization._names import STORAGE_CLASSES

FLOAT8 = [each for each in dtypes.ALL if each in dtypes.FLOAT8]
UNSIGNED = [ef.uint16, ef.uint32, ef.uint64]
E4M3 = ef.float8_e4m3fn


def each_of(kinds):
    return pytest.mark.parametrize("dtype", kinds, ids=lambda each: each._name)


def theirs(dtype):
    return getattr(torch, dtype._name)


def raw(tensor):
    uint8 = torch.uint8 if isinstance(tensor, torch.Tensor) else ef.uint8
    return tensor.detach().unsqueeze(-1).contiguous().view(uint8).numpy()


def both(data, dtype):
    """The same bytes as a tensor of each library."""
    data = np.ascontiguousarray(data).view(np.uint8)
    return ef.tensor(data).view(dtype), torch.tensor(data).view(theirs(dtype))


def patterns(dtype):
    """Every value of a narrow dtype. Of a wide one, those on and beside every float8 value and tie."""
    if dtype.itemsize <= 2:
        return np.arange(2 if dtype is ef.bool else 256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    if not dtype._inexact:
        return np.concatenate([np.arange(-600, 600), 3 ** np.arange(40), 3 << np.arange(60)]).astype(
            dtype._numpy
        )
    edges = np.arange(0, 2**32, 2**18, dtype=np.uint32)
    with np.errstate(all="ignore"):
        floats = np.concatenate([edges, edges + 1, edges - 1, edges + 2**15]).view(np.float32)
        if dtype is not ef.float64:
            return floats.astype(dtype._numpy)
        floats = floats.astype(np.float64)
        return np.concatenate(
            [floats, np.nextafter(floats, 0), np.nextafter(floats, 2 * floats), [1e300, 1e-300]]
        )


def outcome(function, *arguments):
    try:
        return str(function(*arguments)).partition(".")[2]
    except RuntimeError:
        return "raises"


@each_of(dtypes.ALL)
def test_each_row_of_the_table_is_pytorchs(dtype):
    assert getattr(ef, dtype._name) is dtype is pickle.loads(pickle.dumps(dtype))
    for fact in ("itemsize", "is_signed", "is_floating_point", "is_complex"):
        assert getattr(dtype, fact) == getattr(theirs(dtype), fact)
    ours, expected = both(np.arange(32, dtype=np.uint8) % 2, dtype)
    assert ours.type() == expected.type() and ef.ones(1).type(expected.type()).dtype is dtype
    assert hasattr(ef, f"{dtype._legacy}Tensor") == hasattr(torch, f"{dtype._legacy}Tensor")
    assert (dtype._name in STORAGE_CLASSES) == hasattr(torch, f"{dtype._legacy}Storage")
    if dtype._method:
        assert getattr(ef.ones(1), dtype._method)().dtype is dtype
        assert getattr(torch.ones(1), dtype._method)().dtype is theirs(dtype)
    assert torch.from_dlpack(ours).dtype is theirs(dtype) and ef.from_dlpack(expected).dtype is dtype
    np.testing.assert_array_equal(raw(torch.from_dlpack(ours[::2])), raw(ef.from_dlpack(expected[::2])))
    assert (
        ours.numpy().dtype.name == dtype._name and ef.from_numpy(ours.numpy()).data_ptr() == ours.data_ptr()
    )
    assert ef.tensor(ours.numpy()[::-1]).tolist() == ours.tolist()[::-1] == expected.tolist()[::-1]


def test_ml_dtypes_waits_for_its_first_use():
    program = "import sys, eagerflow as ef; ef.ones(2).to(ef.uint16); ef.float8_e5m2.itemsize; ef.save"
    subprocess.run([sys.executable, "-c", f"{program}; assert 'ml_dtypes' not in sys.modules"], check=True)


@each_of([each for each in dtypes.ALL if each is not ef.bool])
def test_limits(dtype):
    if not dtype._inexact:
        assert all(
            getattr(ef.iinfo(dtype), name) == getattr(torch.iinfo(theirs(dtype)), name)
            for name in ("bits", "min", "max")
        )
        return
    ours, expected = ef.finfo(dtype), torch.finfo(theirs(dtype))
    for name in ("bits", "min", "max", "tiny", "resolution"):
        assert getattr(ours, name) == pytest.approx(getattr(expected, name), rel=1e-12, abs=0)
    if dtype in FLOAT8:  # PyTorch's eps for float8_e5m2fnuz is half of this
        assert (ef.ones(1, dtype=dtype).view(ef.uint8) + 1).view(dtype).item() == 1 + ours.eps
    else:
        assert repr(ours) == repr(expected)


def test_promotion():
    for first, second in itertools.product(dtypes.ALL, repeat=2):
        assert outcome(ef.promote_types, first, second) == outcome(
            torch.promote_types, theirs(first), theirs(second)
        )
        if ef.float16 not in (first, second):  # there is no complex32
            ours = ef.ones(1, dtype=first), ef.ones((), dtype=second)
            expected = torch.ones(1, dtype=theirs(first)), torch.ones((), dtype=theirs(second))
            assert outcome(ef.result_type, *ours) == outcome(torch.result_type, *expected)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("backends", [("native",), ()])
@each_of(FLOAT8 + UNSIGNED)
def test_casts_are_pytorchs(dtype, backends):
    pairs = [pair for other in dtypes.ALL for pair in ((dtype, other), (other, dtype))]
    for source, target in pairs:
        ours, expected = both(patterns(source), source)
        values = expected.double().numpy()
        compared = np.ones(len(values), bool)
        if source._inexact and target._category == dtypes.INTEGER:
            compared = abs(values) < 2**31  # C defines no more
        with only_backends(*backends):
            ours, expected = ours.to(target), expected.to(theirs(target))
        if target._inexact and target not in FLOAT8:
            np.testing.assert_array_equal(ours.isnan(), np.isnan(values))
            compared = ~np.isnan(values)
        rows = (raw(each).reshape(len(values), -1)[compared] for each in (ours, expected))
        np.testing.assert_array_equal(*rows, f"{source} to {target}")


@each_of(FLOAT8)
def test_every_way_in_rounds_as_a_cast_does(dtype):
    values = [0.3, 1.5, 3.0, 464.0, 1e9, -1e9, float("inf"), float("nan"), 1e-9]
    expected = raw(torch.tensor(values).to(theirs(dtype)))
    strided = ef.empty(2 * len(values), dtype=dtype)[::2]
    strided[:] = ef.tensor(values, dtype=ef.float64)
    for made in (ef.tensor(values, dtype=dtype), ef.as_tensor(np.array(values), dtype), strided):
        np.testing.assert_array_equal(raw(made), expected)
    np.testing.assert_array_equal(raw(ef.full((2,), 0.3, dtype=dtype)), expected[[0, 0]])
    np.testing.assert_array_equal(raw(ef.eye(3, dtype=dtype)), raw(torch.eye(3, dtype=theirs(dtype))))
    with pytest.raises(RuntimeError, match="without overflow"):
        ef.full((2,), 1e39, dtype=dtype)
    with pytest.raises(TypeError, match="16 bits or more"):
        ef.set_default_dtype(dtype)


@each_of(FLOAT8 + UNSIGNED)
def test_moves_keep_every_bit(dtype):
    def moved(T, x):
        x = x.view(-1, 4)
        x[[0, 1]] = x[[3, 2]]
        picked = x[T.arange(len(x)) % 3 > 0].flip(0).t().roll(1, 1)
        return T.cat(
            [picked, T.stack([x[0], x[-1]], 1), F.embedding(T.arange(4), x) if T is ef else x[:4]], 1
        )

    data = np.arange(256, dtype=np.uint8)
    same_size = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    expected = moved(torch, torch.tensor(data).view(same_size))
    np.testing.assert_array_equal(raw(moved(ef, ef.tensor(data).view(dtype))), raw(expected))


@each_of(FLOAT8)
def test_float8_arithmetic_is_float32s_rounded_once(dtype):
    codes = np.arange(256, dtype=np.uint8)
    x, y = (ef.tensor(each).view(dtype) for each in np.meshgrid(codes, codes))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        assert ef.equal(getattr(x, name)(y), getattr(x.float(), name)(y.float()))
    for name in ("isnan", "isinf", "isfinite", "any", "all", "nonzero", "count_nonzero"):
        assert ef.equal(getattr(x[0], name)(), getattr(x[0].float(), name)())
    ef.manual_seed(0)
    a, b, c = (ef.rand(3, 6, 6) * 3).to(dtype)
    for function, operands in (
        (ef.mul, (x, y)),
        (ef.abs, (x,)),
        (lambda x: x * ef.tensor(1e-3), (x,)),
        (lambda x, y: ef.where(x > y, x, 0.3), (x, y)),
        (ef.matmul, (a, b)),
        (F.linear, (a, b, c[0])),
        (lambda *terms: ef.addmm(*terms, alpha=0.3), (a, b, c)),
        (lambda *chain: ef.linalg.multi_dot(chain), (a, b, c)),
        (lambda *chain: ef.einsum("ij,jk,kl", *chain), (a, b, c)),
        (lambda a, b: a.index_put((ef.tensor([0, 0, 0, 0, 0, 1]),), b, True), (a, b)),
        (lambda a, b: a.clone().index_add_(0, ef.arange(6) // 2, b, alpha=0.3), (a, b)),
    ):
        result, expected = function(*operands), function(*(each.float() for each in operands)).to(dtype)
        ef.testing.assert_close(result, expected, equal_nan=True)


def test_a_number_equals_what_stores_it_and_is_ordered_exactly():
    x = ef.tensor([0.1, 448], dtype=E4M3)
    assert (x == 0.1).tolist() == (x == ef.tensor(0.1)).tolist() == [True, False]
    assert (x > 0.1).all() and (x < 1000).all() and (x != ef.tensor(1000)).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x,
        lambda x: x.add_(1),
        lambda x: x.sum(),
        lambda x: x.exp(),
        lambda x: x.softmax(0),
        lambda x: x.sort(),
        lambda x: x.matrix_power(3),
        lambda x: x.normal_(),
        lambda x: x.random_(4),
        lambda x: x * x.float(),
        lambda x: F.layer_norm(x, (2,)),
        lambda x: F.conv1d(x[None], x[None]),
        lambda x: F.bilinear(x, x, x[None]),
    ],
)
def test_other_ops_refuse_float8(call):
    x = ef.ones(2, 2, dtype=E4M3)
    with pytest.raises(RuntimeError, match="float8_e4m3fn.*convert"):
        call(x)
    assert (x == 1).all()


def test_gradients_pass_through_float8():
    def gradient(T):
        x = T.tensor([0.3, 5.0], requires_grad=True)
        (x.to(T.float8_e5m2).float() * T.tensor([0.7, 1e6])).sum().backward()
        return x.grad.tolist()

    assert gradient(ef) == gradient(torch)


@each_of(UNSIGNED)
def test_unsigned_arithmetic_is_exact_up_to_the_top_bit(dtype):
    top = ef.iinfo(dtype).max
    values = [top, 3, top - 1, top // 2 + 1, 0]
    x = ef.tensor(values, dtype=dtype)
    assert x.tolist() == values and x.max().item() == top and x.sort().values.tolist() == sorted(values)
    assert (x == top).tolist() == [each == top for each in values] and (x > -1).all()
    assert ef.full((1,), top, dtype=dtype).item() == top and x.unique().tolist() == sorted(values)
    for function in (
        lambda x: x + 2,
        lambda x: x * 3,
        lambda x: x - (top - 1),
        lambda x: x // 7,
        lambda x: x % 7,
        lambda x: x >> 3,
        lambda x: x ^ top,
        lambda x: x**2,
    ):
        assert function(x).tolist() == [function(each) & top for each in values]
    assert x.clamp(2, top - 1).tolist() == [min(max(each, 2), top - 1) for each in values]
    assert (
        x.clamp(-1, top + 1).tolist() == x.clamp(min=-1).tolist() == x.clamp(max=top + 9).tolist() == values
    )
    with pytest.raises(RuntimeError, match="without overflow"):
        x // -2
    assert ef.where(x > 3, x, top).tolist() == [each if each > 3 else top for each in values]
    assert set(ef.randint(top - 1, top + 1, (50,), dtype=dtype).tolist()) == {top - 1, top}
    assert ef.empty(50, dtype=dtype).random_().max().item() > top // 2


@each_of([ef.uint8, *UNSIGNED])
def test_limits_sums_and_differences_do_not_wrap(dtype):
    x, y = ef.tensor([[200, 100, 250], [1, 255, 7]])
    assert x.to(dtype).clamp(-1, 2**32 + 1).tolist() == x.tolist()
    for function in (
        ef.trapezoid,
        lambda x, y: ef.einsum("i->", x),
        F.pairwise_distance,
        lambda x, y: F.margin_ranking_loss(x, y, ef.ones_like(x)),
        lambda x, y: F.softmin(y - 1, 0, dtype=ef.float32),
        lambda x, y: ef.gradient(x, spacing=(y,)),
    ):
        ef.testing.assert_close(function(x.to(dtype), y.to(dtype)), function(x, y))


@each_of(FLOAT8 + UNSIGNED)
def test_printing_and_copying(dtype):
    ours, expected = ef.tensor([1.0, 2.0, 32.0]).to(dtype), torch.tensor([1.0, 2.0, 32.0]).to(theirs(dtype))
    assert repr(ours) == repr(expected).replace("torch.", "eagerflow.")
    x = both(np.arange(256, dtype=np.uint8), dtype)[0].view(4, -1).t()
    for other in (copy.deepcopy(x), *(pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 5))):
        assert other.dtype is dtype and other.stride() == x.stride() and (raw(other) == raw(x)).all()


@each_of(FLOAT8 + UNSIGNED)
@pytest.mark.parametrize("form", ["zip", "older", "safetensors"])
def test_files_move_both_ways(tmp_path, dtype, form):
    path, options = tmp_path / f"x.{form}", {"_use_new_zipfile_serialization": form != "older"}
    ours, expected = ({"x": each.view(4, -1)[1:]} for each in both(np.arange(256, dtype=np.uint8), dtype))

    def check(loaded):
        assert str(loaded["x"].dtype).endswith(f".{dtype._name}") and loaded["x"].shape == ours["x"].shape
        np.testing.assert_array_equal(raw(loaded["x"]), raw(ours["x"]))

    ef.save(ours, path, **options)
    check(ef.load(path))
    check(safetensors.torch.load_file(path) if form == "safetensors" else torch.load(path))
    if form == "safetensors":
        safetensors.torch.save_file(expected, path)
    else:
        torch.save(expected, path, **options)
    check(ef.load(path, mmap=form != "older"))


def test_a_float8_layer_and_its_dtype_come_from_pytorch():
    file, layer = io.BytesIO(), torch.nn.Linear(3, 2).to(torch.float8_e4m3fn)
    torch.save((layer.state_dict(), torch.float8_e4m3fn), file)
    file.seek(0)
    state, dtype = ef.load(file)
    for ours in (ef.nn.Linear(3, 2), ef.nn.Linear(3, 2).to(dtype)):
        ours.load_state_dict(state)
        assert ours.weight.tolist() == layer.weight.tolist()


@pytest.mark.parametrize(("dtype", "expected"), [(ef.int8, [-113, 44]), (ef.uint8, [143, 44])], ids=str)
def test_bfloat16_wraps_into_bytes_as_float32_does(dtype, expected):
    with only_backends():
        assert ef.tensor([-113.0, 300.0] * 40).bfloat16().to(dtype).tolist() == expected * 40
