import copy
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import eagerflow as ef

HALVES = ("float16", "bfloat16")
DTYPES = ("bool", "uint8", "int32", "int64", *HALVES, "float32", "float64", "complex64", "complex128")


def name_of(dtype):
    return str(dtype).partition(".")[2]


def drawn(T, dtype, *shapes):
    rng = np.random.default_rng(0)
    return [T.tensor(rng.normal(size=each)).to(getattr(T, dtype)).requires_grad_() for each in shapes]


@pytest.mark.parametrize("first", DTYPES)
def test_promotion_is_pytorchs(first):
    def results(T):
        x = T.ones(2, dtype=getattr(T, first))
        others = [T.ones(shape, dtype=getattr(T, each)) for each in DTYPES for shape in ((2,), ())]
        return [name_of(T.result_type(x, other)) for other in (*others, True, 1, 1.0, 1j)]

    assert results(ef) == ["complex64" if each.endswith("complex32") else each for each in results(torch)]


def test_ml_dtypes_is_not_loaded_at_import():
    subprocess.run(
        [sys.executable, "-c", "import sys, eagerflow; assert 'ml_dtypes' not in sys.modules"], check=True
    )


def test_bfloat16_limits_printing_and_copies():
    for limit in ("eps", "max", "min", "tiny", "bits", "resolution"):
        assert getattr(ef.finfo(ef.bfloat16), limit) == getattr(torch.finfo(torch.bfloat16), limit)
    x = ef.tensor([0.1, -300.0, float("nan")], dtype=ef.bfloat16)
    assert repr(x).split("dtype")[0] == repr(torch.tensor(x.tolist()).bfloat16()).split("dtype")[0]
    for twin in (
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        ef.from_numpy(x.numpy()),
        ef.tensor(x.numpy()),
    ):
        assert twin.dtype is ef.bfloat16
        assert twin[:2].tolist() == x[:2].tolist()
    assert pickle.loads(pickle.dumps(ef.bfloat16)) is ef.bfloat16
    assert ef.rand(5000, dtype=ef.bfloat16).max() < 1


def test_casts_are_native_and_round_as_pytorchs():
    bits = np.random.default_rng(0).integers(0, 2**32, 70001, np.uint32)
    bits[:5] = 0x3F808000, 0x3F818000, 0x7F800001, 0x7F7FFFFF, 0xFFFFFFFF
    values = bits.view(np.float32)
    with ef.profiler.profile() as profile:
        got = ef.from_numpy(values).bfloat16().float()
    assert [event.backend for event in profile.events()] == ["native", "native"]
    np.testing.assert_array_equal(got.numpy(), torch.from_numpy(values).bfloat16().float().numpy())


PROGRAMS = {
    "elementwise": (lambda F, x, y: F.gelu(x * 0.3 + y), (9, 5), (5,)),
    "sums": (lambda F, x: x.sum(0) + x.mean() + x.var(), (700, 3)),
    "linear": (lambda F, x, w, b: F.linear(x, w, b), (40, 33), (35, 33), (35,)),
    "conv": (lambda F, x, w: F.avg_pool2d(F.conv2d(x, w, padding=1).relu(), 2), (2, 8, 6, 6), (8, 8, 3, 3)),
    "layer_norm": (lambda F, x, w: F.layer_norm(x, (17,), w).softmax(1), (4, 17), (17,)),
    "batch_norm": (lambda F, x, w: F.batch_norm(x, None, None, w, training=True).tanh(), (9, 4, 3, 3), (4,)),
    "indexing": (lambda F, x: x[[0, 2, 0]].flip(1).masked_fill(x[:3] > 1, 2.5), (4, 3)),
    "embedding": (lambda F, w: F.embedding(w.new_tensor([1, 1, 3]).long(), w), (5, 4)),
    "in_place": (lambda F, x: x.clone().t()[1:].mul_(1.5).sigmoid_(), (4, 6)),
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name, dtype):
    program, *shapes = PROGRAMS[name]

    def run(T):
        inputs = drawn(T, dtype, *shapes)
        result = program(T.nn.functional, *inputs)
        results = [result, *T.autograd.grad(result.square().mean(), inputs)]
        assert {name_of(each.dtype) for each in results} == {dtype}
        return [each.detach().float().numpy() for each in results]

    for got, wanted in zip(run(ef), run(torch), strict=True):
        assert abs(got - wanted).max() <= 6 * ef.finfo(getattr(ef, dtype)).eps * abs(wanted).max()


@pytest.mark.parametrize("dtype", [ef.float16, ef.bfloat16])
def test_the_float32_kernel_runs_and_rounds_once(dtype):
    x, w = ef.randn(64, 96).to(dtype), ef.randn(80, 96).to(dtype)
    with ef.profiler.profile() as profile:
        got = ef.nn.functional.linear(x, w)
    assert profile.events()[-1].backend != "reference"
    assert ef.equal(got, ef.nn.functional.linear(x.float(), w.float()).to(dtype))
    assert (ef.full((2,), 0.1, dtype=dtype) == 0.1).all()
    clipped = ef.ones(1, dtype=dtype, requires_grad=True)
    ef.nn.functional.hardtanh(clipped, -0.7, 0.7).backward()
    assert clipped.grad.item() == 0


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "Adagrad"])
def test_optimizers_train_bfloat16_parameters(name):
    ef.manual_seed(0)
    model, x = ef.nn.Linear(4, 2).bfloat16(), ef.randn(16, 4).bfloat16()
    optimizer, losses = getattr(ef.optim, name)(model.parameters(), lr=0.05), []
    for _ in range(40):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert model.weight.dtype is ef.bfloat16
    assert losses[-1] < losses[0] / 4


def test_autocast_gives_pytorchs_dtypes():
    def dtypes(T):
        nn, F, x = T.nn, T.nn.functional, T.rand(4, 4)
        low, labels, image = x.bfloat16(), T.arange(4), x.view(1, 1, 4, 4)
        with T.autocast("cpu"):
            results = [
                x @ x, x @ low, x.double() @ x.double(), F.linear(x, x, x[0]), T.addmm(x, x, x), low + x,
                T.bmm(x[None], x[None]), T.baddbmm(x, x[None], x[None]), T.einsum("ij,jk", x, low),
                nn.Conv2d(1, 2, 3)(image), nn.ConvTranspose1d(4, 2, 3)(low), nn.PReLU()(x),
                nn.LayerNorm(4)(low),
                nn.BatchNorm1d(4)(low), low.softmax(1), low.sum(), low.prod(), T.cat([x, low]),
                F.scaled_dot_product_attention(image, image, image.bfloat16()),
                F.cross_entropy(low, labels),
                F.cross_entropy(low, low), F.nll_loss(low, labels), nn.MSELoss()(low, x), F.l1_loss(low, low),
                F.binary_cross_entropy(low, x), F.binary_cross_entropy_with_logits(low, low), T.fft.rfft(low),
                nn.RNN(4, 3)(low)[0], nn.GRU(4, 3)(x)[0], nn.MultiheadAttention(4, 2)(x, x, x)[0],
                nn.TransformerEncoderLayer(4, 2, 8)(x), T.mm(x, x, out=T.empty(4, 4)), x.clone().addmm_(x, x),
            ]  # fmt: skip
        return [name_of(each.dtype) for each in results]

    assert dtypes(ef) == dtypes(torch)


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "LSTMCell", "GRUCell"])
def test_recurrent_layers_take_what_autocast_gives_them(layer):
    first, second = ef.nn.Linear(4, 4), getattr(ef.nn, layer)(4, 3)
    with ef.autocast("cpu"):
        result = second(first(ef.randn(5, 4)))[0]
    result.sum().backward()
    assert first.weight.grad.dtype is ef.float32


def test_autocast_nests_decorates_and_stays_on_its_thread():
    x, seen = ef.ones(2, 2), []
    with ef.cpu.amp.autocast(dtype=ef.float16):
        assert (ef.is_autocast_enabled("cpu"), ef.get_autocast_dtype("cpu")) == (True, ef.float16)
        assert ef.amp.autocast("cpu", enabled=False)(lambda: x @ x)().dtype is ef.float32
        thread = threading.Thread(target=lambda: seen.append((x @ x).dtype))
        thread.start()
        thread.join()
        assert (x @ x).dtype is ef.float16
    assert seen == [ef.float32]
    for make in (ef.cuda.amp.autocast, lambda: ef.autocast("cpu", ef.float32)):
        with pytest.warns(UserWarning, match="off"), make():
            assert (x @ x).dtype is ef.float32


def test_backward_runs_outside_autocast_and_recomputes_inside():
    x, w = drawn(ef, "float32", (3, 3), (3, 3))
    exact = (x @ w).square().sum()
    wanted = ef.autograd.grad(exact, w, retain_graph=True)[0]
    with ef.autocast("cpu"):
        assert ef.equal(ef.autograd.grad(exact, w)[0], wanted)
        plain = (x @ w).tanh().sum()
        recomputed = ef.utils.checkpoint.checkpoint(lambda x: (x @ w).tanh().sum(), x)
    assert ef.equal(ef.autograd.grad(plain, w)[0], ef.autograd.grad(recomputed, w)[0])


@pytest.mark.parametrize("cast_inputs", [None, ef.float32])
def test_custom_functions_carry_autocast(cast_inputs):
    seen = []

    class Twice(ef.autograd.Function):
        @staticmethod
        @ef.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            seen.append((x.dtype, ef.is_autocast_enabled("cpu")))
            return x * 2

        @staticmethod
        @ef.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append((grad.dtype, ef.is_autocast_enabled("cpu")))
            return grad * 2

    with ef.autocast("cpu"):
        result = Twice.apply(*drawn(ef, "bfloat16", ()))
    result.backward()
    assert seen == [(cast_inputs or ef.bfloat16, cast_inputs is None)] * 2


def test_the_scaler_follows_pytorchs():
    def history(T):
        weight = T.ones(2, requires_grad=True)
        optimizer, scaler = T.optim.SGD([weight], lr=0.5), T.amp.GradScaler("cpu", 8.0, growth_interval=2)
        for step, slope in enumerate([1, 2, float("inf"), 3, float("nan"), 1, 1, 1]):
            optimizer.zero_grad()
            scaler.scale((weight * slope).sum()).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            with pytest.raises(RuntimeError):
                scaler.step(optimizer)
            scaler.update()
            scaler.load_state_dict(scaler.state_dict())
            yield weight.tolist(), scaler.state_dict()

    assert list(history(ef)) == list(history(torch))


def test_the_cuda_scaler_is_off():
    with pytest.warns(UserWarning, match="off"):
        scaler = ef.cuda.amp.GradScaler()
    weight = ef.ones((), requires_grad=True)
    scaler.scale(weight * 3).backward()
    scaler.step(ef.optim.SGD([weight], lr=1))
    scaler.update()
    assert (weight.item(), scaler.get_scale(), scaler.state_dict()) == (-2, 1, {})
