"""The less used parts of `nn` and `utils`, and older forms of calls, each beside PyTorch's."""

import contextlib
import copy
import importlib
import io

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.surface.test_seldom import agree, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
both = pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "torch"])


def part(T, path):
    return importlib.import_module(f"{T.__name__}.{path}")


def test_factors_may_come_first():
    def program(T, x):
        a, b = x[0], x[1]
        for _ in range(8):  # by a shortcut, too
            found = [
                (a * 1).add_(0.1, b), T.add(a, 2, b), a.sub(T.tensor(3), b), (a * 1).addcmul_(0.5, a, b),
                T.addcdiv(a, -2, a, b), (a @ b.T).addmm_(2, -2, a, b.T), (a @ b.T).addmm(3, a, b.T),
                a[:, 0].addmv(2, 3, b, a[0]), (x @ x.mT).baddbmm(2, 3, x, x.mT),
            ]  # fmt: skip
        return found

    agree(program)
    with pytest.raises(TypeError, match="add: expected 2 tensors"):
        ef.add(ef.ones(2), ef.ones(2), ef.ones(2))


@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (2, 4, 6)])
@pytest.mark.parametrize("kind", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("trivialized", [True, False])
def test_orthogonal(shape, kind, trivialized):
    def program(T, x):
        layer = T.nn.Module()
        layer.weight = T.nn.Parameter(noise(T, *shape))
        part(T, "nn.utils.parametrizations").orthogonal(layer, "weight", kind, use_trivialization=trivialized)
        start, chain = layer.weight.detach(), layer.parametrizations.weight
        if trivialized:  # the columns that complete it are arbitrary
            chain[0].base = T.linalg.matrix_exp((side := noise(T, max(shape), max(shape))) - side.T)
        moved = chain.original.detach() + x.flatten()[: start.numel()].view(shape) * (1 - T.eye(*shape[-2:]))
        return start, chain[0](moved), *layer.state_dict()

    agree(program)


@both
def test_parametrizations_are_transferred(T):
    source = part(T, "nn.utils.parametrizations").weight_norm(T.nn.Linear(3, 2))
    target = part(T, "nn.utils.parametrize").transfer_parametrizations_and_params(source, T.nn.Linear(3, 2))
    assert target.parametrizations.weight.original1 is source.parametrizations.weight.original1
    assert T.equal(target.weight, source.weight)


def lazy_scale(T):
    class Scale(part(T, "nn.modules.lazy").LazyModuleMixin, T.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.shift = T.nn.UninitializedParameter(), T.nn.UninitializedBuffer()

        def initialize_parameters(self, x):
            if self.has_uninitialized_params():
                for each in (self.weight, self.shift):
                    each.materialize(x.shape[-1:])
                    T.nn.init.constant_(each, 2)

        def forward(self, x):
            return x * self.weight + self.shift

    return Scale()


@both
def test_a_lazy_layer_of_ones_own(T):
    layer, other = lazy_scale(T), lazy_scale(T)
    optimizer = T.optim.SGD(layer.parameters(), 1)
    assert part(T, "nn.parameter").is_lazy(layer.shift) and repr(layer.weight) == "<UninitializedParameter>"
    layer(T.ones(3)).sum().backward()
    optimizer.step()
    other.load_state_dict(layer.state_dict())
    assert other(T.ones(3)).tolist() == [3] * 3 and type(other.weight) is T.nn.Parameter
    assert type(other.shift) is T.Tensor and not layer._forward_pre_hooks


def test_a_lazy_buffer_is_converted():
    layer = copy.deepcopy(lazy_scale(ef)).double()
    assert layer(ef.ones(2, dtype=ef.float64)).tolist() == [4, 4] and layer.shift.dtype is ef.float64


@pytest.mark.parametrize("corner", ["upper_left", "lower_right"])
def test_causal_biases(corner):
    def program(T, x):
        bias = getattr(part(T, "nn.attention.bias"), f"causal_{corner}")
        attend = T.nn.functional.scaled_dot_product_attention
        return attend(x[:, :2], x, x * 2, bias(2, 4), scale=0.3), attend(x, x, x, attn_mask=bias(4, 4))

    agree(program)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_in_chunks(reduction):
    def program(T, x):
        options = T.nn.LinearCrossEntropyOptions(batch_chunk_size=3, chunking_method=None)
        labels = T.tensor([1, -100, 3, 0, 0, 2, 1, 3])
        return T.nn.functional.linear_cross_entropy(
            x.view(8, 6), x[1], labels, reduction=reduction, options=options
        )

    agree(program)


def test_scaled_mm():
    F = ef.nn.functional
    a, b = (noise(ef, *shape).float().to(ef.float8_e4m3fn) for shape in [(4, 16), (16, 3)])
    rows, bias = ef.arange(4.0).view(4, 1), ef.arange(3.0)
    scaling = rows, F.ScalingType.RowWise, [ef.tensor(0.5)], [F.ScalingType.TensorWise]
    expected = (a.float() * rows) @ (b.float() / 2) + bias
    ef.testing.assert_close(F.scaled_mm(a, b, *scaling, bias=bias, output_dtype=ef.float32), expected)


@both
def test_small_utilities(T):
    model = T.nn.Sequential(T.nn.Conv2d(3, 4, 2)).append(module=T.nn.Conv3d(3, 4, 2))
    T.nn.utils.convert_conv2d_weight_memory_format(model, T.channels_last)
    assert model[0].weight.stride() == (12, 1, 6, 3) and model[1].weight.is_contiguous()
    assert T.nn.utils.rnn.invert_permutation(T.tensor([2, 0, 1])).tolist() == [1, 2, 0]
    assert T.nn.factory_kwargs({"dtype": 1, "factory_kwargs": {"device": 2}}) == {"dtype": 1, "device": 2}
    with T.cpu.stream(stream := T.cpu.Stream()):
        assert T.cpu.current_stream() is stream
    assert T.cpu.current_stream() is not stream
    T.save(T.ones(2), file := io.BytesIO())
    file.seek(0)
    assert (
        T.load(file, lambda storage, _: T.serialization.default_restore_location(storage, "cpu")).sum() == 2
    )
    assert part(T, "utils.model_zoo").load_url is T.hub.load_state_dict_from_url


@both
def test_swap_tensors(T):
    first, second = T.nn.Parameter(T.ones(2)), T.arange(3)
    first.grad, first.note = T.zeros(2), "kept"
    T.utils.swap_tensors(first, second)
    assert type(first) is T.Tensor and first.tolist() == [0, 1, 2] and first.grad is None
    (second * 2).sum().backward()
    assert type(second) is T.nn.Parameter and second.grad.tolist() == [2, 2] and second.note == "kept"


@both
def test_checkpoint_enters_a_context_for_each_run(T):
    entered, x = [], T.ones(2, requires_grad=True)

    @contextlib.contextmanager
    def noting(run):
        entered.append(run)
        yield

    options = {"use_reentrant": False, "early_stop": False, "context_fn": lambda: (noting(1), noting(2))}
    part(T, "utils.checkpoint").checkpoint(lambda x: x.sin().sin(), x, **options).sum().backward()
    assert entered == [1, 2]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex64"])
def test_make_tensor(dtype):
    ef.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (
        T.testing.make_tensor(50, 40, dtype=getattr(T, dtype), device="cpu", noncontiguous=True)
        for T in (ef, torch)
    )
    assert ours.stride() == theirs.stride() and ours.numpy().dtype == theirs.numpy().dtype
    for extreme in (np.min, np.max):
        assert float(extreme(ours.numpy().real)) == pytest.approx(
            float(extreme(theirs.numpy().real)), abs=0.1
        )


def test_assert_allclose():
    ef.testing.assert_allclose(ef.tensor([1.0, ef.nan]), [1.00005, ef.nan])
    with pytest.raises(AssertionError):
        ef.testing.assert_allclose(ef.tensor([1.0]), [1.001])
