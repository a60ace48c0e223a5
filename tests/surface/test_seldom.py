"""The names that few programs use, each beside PyTorch's."""

import math
import pickle
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import _seldom

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def noise(T, *shape, seed=0, dtype=np.float64):
    return T.tensor(np.random.default_rng(seed + sum(shape)).standard_normal(shape).astype(dtype))


def plain(value):
    if isinstance(value, (tuple, list)):
        return [plain(each) for each in value]
    return value.detach().resolve_conj().numpy() if hasattr(value, "detach") else value


def agree(program, tolerance=1e-9):
    """On the results of `program(T, x)`, and on the gradient for x, which is (2, 4, 6)."""
    found = []
    for T in (ef, torch):
        results = program(T, x := noise(T, 2, 4, 6).requires_grad_())
        results = list(results) if isinstance(results, (tuple, list)) else [results]
        recorded = [each for each in results if getattr(each, "requires_grad", False)]
        if recorded:
            sum((each.abs() * noise(T, *each.shape)).nansum() for each in recorded).backward()
        found.append(plain([*results, x.grad]))
    assert len(found[0]) == len(found[1])
    for ours, theirs in zip(*found):
        if isinstance(theirs, np.ndarray):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            assert ours == theirs


def segments(T, x):
    lengths, offsets = T.tensor([[1, 0, 3], [2, 2, 0]]), T.tensor([1, 1, 3])
    folds = "sum", "mean", "prod", "max", "min"
    return [
        *(T.segment_reduce(x.detach(), each, lengths=lengths, axis=1) for each in folds),
        *(T.segment_reduce(x[0], each, offsets=offsets, initial=0.5) for each in ("sum", "mean", "max")),
    ]


def losses(T, x):
    a, b, signs = x[0], x[1], x[0, :, 0].detach().sign()
    lengths = T.tensor([2] * 4), T.tensor([1] * 4)
    for reduction in range(3):
        yield T.binary_cross_entropy_with_logits(
            a, b.detach().sigmoid(), None, b[0].detach().exp(), reduction
        )
        yield T.cosine_embedding_loss(a, b, signs, 0.1, reduction)
        yield T.ctc_loss(x.log_softmax(2), T.tensor([1, 2, 3, 4]), *lengths, 0, reduction)
        yield T.hinge_embedding_loss(a, b.detach().sign(), 0.5, reduction)
        yield T.kl_div(a, b.exp(), reduction)
        yield T.margin_ranking_loss(a[:, 0], b[:, 0], signs, 0.2, reduction)
        yield T.poisson_nll_loss(a, b.detach().exp(), True, False, 1e-8, reduction)
        yield T.triplet_margin_loss(a, b, a.flip(0), 2.0, 2, 1e-6, True, reduction)


def windows(T, x):
    tensor, whole = T.empty(0, dtype=x.dtype), x.detach().clone()
    yield tensor.set_(whole).is_set_to(whole), whole[1].is_set_to(whole[0])
    yield tensor.set_(whole.untyped_storage(), 3, (2, 2), (6, 2)).clone()
    tensor.zero_()
    yield whole.clone()
    yield tensor.set_(whole[1].storage()).clone()
    yield tensor.set_(whole.storage(), 1, (2, 3)).clone()
    yield tensor.set_().shape == (0,)
    storage = whole[1].storage()
    storage[0] = 7
    yield len(storage), storage[5], storage.nbytes(), storage.tolist(), storage.untyped().size()
    yield whole[0, 0, 0], storage.data_ptr() == whole.const_data_ptr(), T.is_storage(storage), T.is_storage(x)
    yield storage.clone().fill_(2).tolist(), storage.clone().fill_(0).copy_(storage).tolist()
    yield repr(T.arange(2).storage()).replace("eagerflow", "torch")


def orders(T, x):
    images = T.empty(2, 3, 4, 5)
    for each in (
        x,
        x.mT,
        images.contiguous(memory_format=T.channels_last),
        images[:, :1].permute(2, 0, 1, 3),
    ):
        yield each.dim_order()
    with pytest.raises(RuntimeError):
        images[:1].dim_order(ambiguity_check=True)
    yield images[:1].dim_order(ambiguity_check=[T.contiguous_format, T.channels_last])


def eigenpairs(T, x):
    matrices = noise(T, 2, 12, 12) + x.reshape(2, 24)[:, :12, None]
    A, B = matrices @ matrices.mT + T.eye(12), T.diag(T.linspace(1, 2, 12, dtype=x.dtype))
    for largest in (True, False):
        values, vectors = T.lobpcg(A[0].detach(), 2, B, largest=largest, tol=1e-12)
        yield from (values, vectors.abs())
    if T is ef:
        values, vectors = T.lobpcg(A, 2, n=3, tol=1e-12)
    else:  # its own gradient is right to a few digits only
        values, vectors = (each[..., -2:].flip(-1) for each in T.linalg.eigh(A))
    yield from (values, vectors.abs())


PROGRAMS = {
    "chain_matmul": lambda T, x: (T.chain_matmul(x[0], x[1].T, x[0]), T.functional.chain_matmul(x[0])),
    "vander": lambda T, x: (
        T.vander(y := x[0, 0].detach()),
        T.vander(y, 3, True),
        T.vander(T.arange(3).int(), 1),
    ),
    "range": lambda T, x: (T.range(1, 4), T.range(1, 2, 0.25), T.range(3, 0, -2, dtype=T.int64)),
    "copies": lambda T, x: (
        T.view_as_real_copy(T.view_as_complex_copy(x.detach().view(-1, 2))),
        T.detach_copy(x.detach()),
    ),
    "norms": lambda T, x: (
        T.frobenius_norm(x, (0, 2)),
        T.nuclear_norm(x[0]),
        T.nuclear_norm(x, (1, 2), True),
    ),
    "norm_except_dim": lambda T, x: [T.norm_except_dim(x, 2, dim) for dim in (0, 1, 2, -1)],
    "segment_reduce": segments,
    "control": lambda T, x: (
        T.sym_max(1, 0.5),
        T.sym_min(1, 2),
        T.sym_int(-2.5),
        T.sym_sum([1, 2]),
        T.sym_not(0),
    ),
    "losses": losses,
    "embedding": lambda T, x: T.embedding(x[0], T.tensor([[1, 3, 1]]), 3),
    "dropout": lambda T, x: (
        T.dropout(x, 0.5, False),
        T.dropout(x, 1.0, True),
        T.feature_dropout_(x + 0, 1.0, True),
    ),
    "batch_norm": lambda T, x: [
        each(x, x[0, :, 0], x[1, :, 1], None, None, True, 0.1, 1e-3, False)
        for each in (T.batch_norm, T.instance_norm)
    ],
    "convolution": lambda T, x: (
        T.convolution(x, x[..., :2], None, [2], [1], [2], False, [0], 1),
        T.convolution(x, x.transpose(0, 1), None, [2], [1], [1], True, [1], 2),
        T.conv_tbc(x, x.reshape(2, 6, 4), x[0, :, 0], 1),
    ),
    "grid_sampler": lambda T, x: T.grid_sampler(
        x[None], T.affine_grid_generator(x[:1, :2, :3], (1, 2, 3, 3), False), 0, 2, False
    ),
    "with_indices": lambda T, x: (
        *T.nn.functional.max_pool2d_with_indices(x, 2),
        *T.max_pool1d_with_indices(x, 3, 2),
        *T.nn.functional.adaptive_max_pool1d_with_indices(x, 4),
        *T.adaptive_max_pool1d(x, 2),
        T.native_channel_shuffle(x.detach(), 2),
    ),
    "as_strided_": lambda T, x: (
        (x * 2).as_strided_((3, 3), (1, 5), 2),
        T.as_strided_(x * 2, (2,), (7,)),
        (x * 2).swapaxes_(0, 2),
    ),
    "callbacks": lambda T, x: (
        (y := x.detach()).clone().apply_(math.sin),
        y.mT.clone().map_(y[0, :, 0], max),
        y.clone().map2_(y, y[0], lambda a, b, c: a * b - c),
    ),
    "facts": lambda T, x: (
        x.is_signed(),
        T.is_signed(x.byte()),
        x.is_inference(),
        T.is_nonzero(x[0, 0, 0]),
        x.is_same_size(x.mT),
        x.is_xla,
        T.zeros(2, 4, 6).module_load(x.detach()),
        T.newaxis,
    ),
    "storages": windows,
    "dim_order": orders,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees(name):
    program = PROGRAMS[name]
    agree(lambda T, x: list(found) if hasattr(found := program(T, x), "send") else found)


def test_lobpcg():
    ef.manual_seed(0), torch.manual_seed(0)
    agree(lambda T, x: list(eigenpairs(T, x)), 1e-5)


def test_fake_quantization():
    def program(T, x):
        scales, zeros = T.tensor([0.1, 0.2, 0.05, 1]), T.tensor([0, 3, -2, 1], dtype=T.int32)
        return (
            T.fake_quantize_per_tensor_affine(x.float(), 0.1, 3, 0, 15),
            T.fake_quantize_per_channel_affine(x.float(), scales, zeros, 1, -8, 7),
        )

    agree(program, 1e-6)


def test_function_forms_write_their_input():
    for name in (name for name, home in _seldom.HOMES.items() if home == "Tensor"):
        assert getattr(ef, name) is getattr(ef.Tensor, name)
    x = ef.zeros(2)
    assert ef.clamp_(ef.cos_(x), max=0.5) is x and x.tolist() == [0.5, 0.5]


def test_every_name_loads_and_pickles():
    for name in _seldom.HOMES:
        assert pickle.loads(pickle.dumps(value := getattr(ef, name))) is value


def test_control_flow():
    x = ef.ones(2, requires_grad=True)
    steps, power = ef.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (ef.tensor(0), x))
    ef.cond(steps == 3, ef.sum, ef.mean, (power,)).backward()
    assert x.grad.tolist() == [8, 8] and ef.cond(False, ef.sum, ef.mean, (x,)) == 1


def test_from_file(tmp_path):
    np.arange(6, dtype=np.int16).tofile(path := str(tmp_path / "values"))
    ef.from_file(path, size=4, dtype=ef.int16).zero_()
    ef.from_file(path, True, 2, dtype=ef.int16).add_(7)
    assert ef.from_file(path, size=4, dtype=ef.int16).tolist() == [7, 8, 2, 3]


def test_autocast_is_switched_at_once():
    ef.set_autocast_enabled("cpu", True)
    try:
        assert (ef.ones(2, 2) @ ef.ones(2, 2)).dtype is ef.bfloat16
    finally:
        ef.set_autocast_enabled("cpu", False)
    assert not ef.is_autocast_enabled("cpu")


FROM_SCIPY = """
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1
"""


@pytest.mark.parametrize("name", FROM_SCIPY.split())
def test_gradients_of_scipys_functions(name):
    points = [0.3, 1.0, 6.0] + [0.0, -2.0] * (name in ("airy_ai", "bessel_j0", "bessel_j1"))
    x = ef.tensor(points, dtype=ef.float64, requires_grad=True)
    assert ef.autograd.gradcheck(getattr(ef.special, name), x)
    assert ef.autograd.gradgradcheck(getattr(ef.special, name), x)


def test_bessel_j0_has_all_its_digits():
    series = sum(Fraction(-121, 16) ** k / math.factorial(k) ** 2 for k in range(40))
    assert ef.special.bessel_j0(ef.tensor(5.5, dtype=ef.float64)).item() == pytest.approx(series, abs=1e-15)


def test_only_scipys_functions_need_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    assert ef.special.i0(ef.zeros(1)) == 1
    with pytest.raises(
        ImportError, match=r"bessel_y0 needs scipy.special, from the extra eagerflow\[scipy\]"
    ):
        ef.special.bessel_y0(ef.ones(1))


def test_ldl_solve_refuses_wild_pivots():
    for pivots in ([1, 9], [0, 2], [1, -2]):
        with pytest.raises(RuntimeError, match="pivot"):
            ef.linalg.ldl_solve(ef.eye(2), ef.tensor(pivots), ef.ones(2, 1))
