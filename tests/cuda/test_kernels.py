"""The loops of kernels/cuda/ and their launch wrappers, against the CPU."""

import inspect
import math

import numpy as np
import pytest

import eagerflow as ef
from eagerflow._backends.cuda import attention
from eagerflow._backends.cuda.elementwise import FUNCTORS, TYPES
from eagerflow._backends.cuda.optimizer import RULES
from eagerflow._core.dispatch.backends import choose, only_backends
from eagerflow._core.values.spec import contiguous_spec
from eagerflow.nn import functional as F
from eagerflow.testing import assert_close
from tests.cuda.conftest import thorough

pytestmark = thorough
_INPUTS = {
    2: "add sub mul div maximum minimum weighted fmax fmin copysign atan2 hypot "
    "leaky_relu elu celu softshrink gated",
    3: "add_scaled clamp_between hardtanh softplus lerp scaled_product",
    4: "hardtanh_backward addcmul addcdiv nan_to_num alpha_dropped",
}
_ARITY = {name: count for count, names in _INPUTS.items() for name in names.split()}
OPTIMIZERS = {name.lower(): kind for name, kind in inspect.getmembers(ef.optim, inspect.isclass)}


def agree(function, *inputs, ops=(), tolerance=2e-5):
    def run(device):
        ef.manual_seed(0)
        leaves = [each.to(device, copy=True).requires_grad_(each.is_floating_point()) for each in inputs]
        result = function(*leaves)
        leaves = [each for each in leaves if each.requires_grad and result.requires_grad]
        grads = ef.autograd.grad(result, leaves, ef.randn(result.shape).to(result)) if leaves else ()
        return [each.cpu() for each in (result, *grads)]

    with ef.profiler.profile() as profile:
        found = run("cuda")
    with only_backends():
        assert_close(found, run("cpu"), rtol=tolerance, atol=tolerance, equal_nan=True)
    assert {event.name for event in profile.events() if event.backend == "nvrtc"} >= set(ops)


@pytest.mark.parametrize("name", FUNCTORS)
def test_functor(cuda, name):
    forward = name.removesuffix("_backward")
    arity = _ARITY.get(name) or _ARITY.get(forward, 1) + (name != forward)
    inputs = [ef.randn(1031) * 3 for _ in range(arity)]

    def run(device, fast):
        tensors = [*(each.to(device) for each in inputs), ef.empty(1031, device=device)]
        backend, kernel = choose(
            name, [contiguous_spec((1031,), ef.float32, tensors[0].device)] * (arity + 1), fast
        )
        kernel.run(*(each._ef_memory.contents[0] for each in tensors))
        return backend, tensors[-1].cpu()

    backend, found = run("cuda", True)
    with only_backends(), np.errstate(all="ignore"):
        assert_close(found, run("cpu", False)[1], rtol=2e-4, atol=2e-5, equal_nan=True)
    assert backend == "nvrtc"


@pytest.mark.parametrize("dtype", [ef.float32, ef.float16, ef.bfloat16], ids=str)
def test_strides_broadcasts_and_halves(cuda, dtype):
    x, row = ef.randn(5, 7, 33).to(dtype), ef.randn(5).to(dtype)
    tolerance = max(8 * ef.finfo(dtype).eps, 2e-5)
    agree(
        lambda x, row: F.dropout(x.permute(2, 1, 0)[::2] + row),
        x,
        row,
        ops=["add", "dropout"],
        tolerance=tolerance,
    )


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_fills_and_casts(cuda, dtype):
    x = ef.randn(40) * 20
    assert ef.equal(x.cuda().to(dtype).float().cpu(), x.to(dtype).float())
    assert ef.equal(ef.full((3,), 3.7, dtype=dtype, device="cuda").cpu(), ef.full((3,), 3.7, dtype=dtype))


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize(
    ("shape", "dims"), [((3, 5), (1,)), ((700, 33), (0,)), ((2, 20001), (1,)), ((9, 4, 50), (0, 2)), ((), ())]
)
def test_reductions(cuda, name, shape, dims):
    for keepdim in (False, True):
        x = ef.randn(shape)
        found = getattr(x.cuda(), name)(dims, keepdim).cpu()
        assert_close(found, getattr(x, name)(dims, keepdim), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "draw",
    [
        ef.rand,
        ef.randn,
        lambda size, device: ef.randint(3 * 2**61, size, device=device),
        lambda size, device: ef.empty(size, device=device).exponential_(2),
    ],
)
def test_a_seed_draws_the_cpus_numbers(cuda, draw):
    agree(lambda x: draw((3, 1111), device=x.device), ef.ones(1))


@pytest.mark.parametrize("width", [1, 33, 700])
def test_layer_norm(cuda, width):
    x, ops = ef.randn(3, 2, width) + 9, ["layer_norm", "layer_norm_backward"]
    agree(lambda x, *rest: F.layer_norm(x, (width,), *rest), x, ef.randn(width), ef.randn(width), ops=ops)
    agree(lambda x: F.layer_norm(x, (width,)), x, ops=ops)


@pytest.mark.parametrize(("spread", "mean"), [(0, 3.3), (0, 3e38), (1e30, 0), (1e-25, 0)])
def test_layer_norm_at_any_scale(cuda, spread, mean):
    x = ef.randn(3, 33) * spread + mean
    agree(lambda x: F.layer_norm(x * 1, (33,), eps=1e-60 if spread else 1e-3).sum(0), x, tolerance=2e-4)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_squares_beyond_float32(cuda, size):
    param = ef.zeros(3, device="cuda", requires_grad=True)
    optimizer, param.grad = ef.optim.Adam([param], eps=1e-36), ef.full_like(param, size)
    for _ in range(3):
        optimizer.step()
    assert_close(param.detach().cpu(), ef.full((3,), -3e-3), rtol=1e-5, atol=0)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy(cuda, reduction, smoothing):
    def loss(x, labels):
        weight = ef.rand(300).to(x.device) if smoothing else None
        return F.cross_entropy(x, labels, weight, reduction=reduction, label_smoothing=smoothing)

    agree(
        loss, ef.randn(4, 300), ef.tensor([0, -100, 299, 7]), ops=["cross_entropy", "cross_entropy_backward"]
    )


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("dtype", [ef.float32, ef.float64], ids=str)
def test_nll_loss(cuda, reduction, dtype):
    def loss(x, labels):
        return F.nll_loss(x.transpose(2, 3), labels, ef.rand(5).to(x), ignore_index=1, reduction=reduction)

    agree(
        loss,
        ef.randn(3, 5, 4, 30).to(dtype),
        ef.randint(5, (3, 30, 4)),
        ops=["nll_loss", "nll_loss_backward"],
    )


@pytest.mark.parametrize("dtype", [*TYPES, ef.complex64], ids=str)
def test_repeated_indices(cuda, dtype):
    def program(device):
        ef.manual_seed(0)
        table, values = (ef.randint(3, shape).to(dtype).to(device) for shape in ((4, 5, 3), (4, 300, 3)))
        at = ef.randint(5, (4, 300, 3)).to(device)
        folds = () if dtype.is_complex else ("amax", "amin", "prod")
        return [
            table[:, at[0, :, 0] - 5], table.gather(1, at), table.scatter(1, at, values),
            table.scatter_add(1, at, values), table.index_add(1, at[0, :, 0], values),
            table.index_put((at[0] % 4, at[1]), values[0, :, :, None], accumulate=True),
            *(table.scatter_reduce(1, at[:, :9], values, fold) for fold in folds),
        ]  # fmt: skip

    assert_close([each.cpu() for each in program("cuda")], program("cpu"))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_resizing(cuda, mode):
    ops = [] if mode == "area" else ["resample"]
    agree(lambda x: F.interpolate(x.transpose(1, 3), (13, 4), mode=mode), ef.randn(2, 9, 7, 3), ops=ops)


@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_clipping(cuda, order):
    def run(device):
        ef.manual_seed(0)
        params = [ef.zeros(size, device=device, requires_grad=True) for size in (20000, *range(1, 130))]
        for each in params:
            each.grad = ef.randn(each.shape).to(device)
        total = ef.nn.utils.clip_grad_norm_(params, 0.5, order)
        return [total.cpu(), *(each.grad.cpu() for each in params)]

    assert_close(run("cuda"), run("cpu"))


@pytest.mark.parametrize("dtype", [ef.float32, ef.float16, ef.bfloat16], ids=str)
@pytest.mark.parametrize("case", ["causal", "masked", "dropped", "grouped"])
def test_attention_in_blocks(cuda, monkeypatch, dtype, case):
    def attend(query, key, value):
        mask = (ef.rand(2, 1, 37, 45) > 0.3).to(query.device) if case == "masked" else None
        return F.scaled_dot_product_attention(
            query.transpose(1, 2),
            key,
            value,
            mask,
            0.3 * (case == "dropped"),
            case == "causal",
            enable_gqa=True,
        )

    monkeypatch.setattr(attention, "_FEWEST_SCORES", 1)
    heads = 2 if case == "grouped" else 4
    inputs = [ef.randn(shape).to(dtype) for shape in ((2, 37, 4, 4), (2, heads, 45, 4), (2, heads, 45, 4))]
    with ef.profiler.profile() as profile:
        agree(attend, *inputs, tolerance=max(4 * ef.finfo(dtype).eps, 2e-5))
    assert {("attention", "cublas"), ("attention_backward", "cublas")} <= {
        (event.name, event.backend) for event in profile.events()
    }


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
@pytest.mark.parametrize("rule", RULES)
def test_optimizers(cuda, rule, dtype):
    def run(device):
        ef.manual_seed(0)
        params = [ef.randn(size).to(device, dtype).requires_grad_() for size in (2049, *range(1, 51))]
        optimizer = OPTIMIZERS[rule](params, lr=0.01, **({"momentum": 0.9} if rule == "sgd" else {}))
        for _ in range(3):
            for param in params:
                param.grad = ef.randn(param.shape).to(param)
            optimizer.step()
        return [each.cpu() for each in params]

    with ef.profiler.profile() as profile:
        assert_close(run("cuda"), run("cpu"))
    assert (f"{rule}_update", "nvrtc") in {(event.name, event.backend) for event in profile.events()}
