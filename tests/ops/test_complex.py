import pickle

import numpy as np
import pytest
import torch

import eagerflow as ef


def drawn(T, kinds, shape=(3, 4)):
    """One tensor for each letter: `c` complex, `r` real."""
    rng = np.random.default_rng(1)
    parts = [rng.normal(size=(2, *shape)) for _ in kinds]
    values = [x + 1j * y if kind == "c" else x for kind, (x, y) in zip(kinds, parts, strict=True)]
    return [T.tensor(each, requires_grad=True) for each in values]


def compare(program, kinds, shape=(3, 4)):
    """Values, gradients and second gradients against PyTorch's."""

    def loss(T, value):
        weight = drawn(T, "c" if value.is_complex() else "r", value.shape)[0].detach()
        return (value * weight + 1).abs().square().sum()

    def run(T):
        inputs = drawn(T, kinds, shape)
        result = program(T, *inputs)
        first = T.autograd.grad(loss(T, result), inputs, create_graph=True)
        second = T.autograd.grad(sum(loss(T, each) for each in first), inputs)
        return [each.detach().resolve_conj().resolve_neg().numpy() for each in (result, *first, *second)]

    for got, wanted in zip(run(ef), run(torch), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9, strict=True)


UNARY = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan sinh cosh"
OTHERS = "tanh sigmoid neg abs angle sgn conj real imag view_as_real square sum mean prod t flatten clone"


@pytest.mark.parametrize("name", f"{UNARY} {OTHERS}".split())
def test_functions_of_one_tensor(name):
    compare(lambda T, z: getattr(T, name)(z), "c")


def read_after_a_write(T, z):
    base = z * 2
    part = base[1:].imag
    base[2] *= 3j
    return part


def rotary(T, x, angle):
    pairs = T.view_as_complex(x.reshape(3, 2, 2))
    return T.view_as_real(pairs * T.polar(T.ones_like(angle[0, :2]), angle[0, :2])).flatten(1)


PROGRAMS = {
    "arithmetic": ("cc", lambda T, z, w: (z * w - 2j) / (w[0] + 1) + T.add(z, w, alpha=0.5j)),
    "with_real": ("cr", lambda T, z, x: z * x + x / z - x + 1j * x),
    "powers": ("cc", lambda T, z, w: z**w + z**-2 + z**0.5j + 2**w + (-2 + 1j) ** w),
    "products": ("cc", lambda T, z, w: T.addmm(z[:, :3], z, w.T, beta=1j) @ w @ z[0]),
    "batched": ("cc", lambda T, z, w: z.view(2, 2, 3) @ w.view(2, 3, 2).conj()),
    "linear": ("cc", lambda T, z, w: T.nn.functional.linear(z, w, w[:, 0])),
    "moves": ("cr", lambda T, z, x: T.cat([z[[0, 0, 2]].flip(0), x, T.stack([z[1]] * 2)]).cumsum(0)),
    "where": ("cr", lambda T, z, x: T.where(x > 0, z, x + 0j).masked_fill(x > 1, 2j)),
    "casts": ("r", lambda T, x: x.to(T.cdouble) * 1j),
    "complex": ("rr", lambda T, x, y: T.complex(x, y[0]) * T.polar(x.abs(), y)),
    "strided_parts": ("c", lambda T, z: z.T[1:, ::2].imag * z[0, :2].expand(3, 2).real),
    "there_and_back": ("c", lambda T, z: T.view_as_complex(T.view_as_real(z[1:])[1:, ::2])[0]),
    "offset_pairs": ("r", lambda T, x: T.view_as_complex(x[1:, 2:]) * T.view_as_complex(x.view(6, 2))[4:]),
    "in_place": ("cc", lambda T, z, w: z.clone()[1:].mul_(w[0]).exp_()),
    "read_after_a_write": ("c", read_after_a_write),
    "rotary": ("rr", rotary),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    kinds, program = PROGRAMS[name]
    compare(program, kinds)


@pytest.mark.parametrize("norm", [None, "forward", "ortho"])
@pytest.mark.parametrize("stem", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_fourier_transforms(stem, norm):
    calls = [("", {}), ("", {"n": 7, "dim": 0}), ("", {"n": 2}), ("2", {}), ("n", {}), ("n", {"s": (5, 3)})]
    for suffix, options in calls:
        for kind in "r" if stem in ("rfft", "ihfft") else "cr":
            name = stem + suffix
            compare(lambda T, x: getattr(T.fft, name)(x, norm=norm, **options), kind, (2, 3, 4))  # noqa: B023


def test_fourier_helpers_and_errors():
    for n in (0, 1, 4, 5):
        for name in ("fftfreq", "rfftfreq")[: 1 + (n > 0)]:
            np.testing.assert_allclose(getattr(ef.fft, name)(n, 0.3), getattr(torch.fft, name)(n, 0.3), 1e-6)
    compare(lambda T, z: T.fft.fftshift(z) * T.fft.ifftshift(z, 0), "c")
    assert ef.fft.rfft(ef.arange(4)).dtype is ef.complex64
    for bad in ({"n": 0}, {"norm": "none"}):
        with pytest.raises(RuntimeError):
            ef.fft.fft(ef.ones(3), **bad)
    with pytest.raises(RuntimeError, match="real input"):
        ef.fft.rfft(ef.ones(3) * 1j)


@pytest.mark.parametrize("name", ["relu", "floor", "sign", "erf", "amax", "argmax", "argsort"])
def test_other_ops_refuse(name):
    with pytest.raises(RuntimeError, match="complex"):
        getattr(ef, name)(ef.tensor([1j, 2]))


def test_nothing_drops_an_imaginary_part_silently():
    z = ef.tensor([1j, 2], requires_grad=True)
    with pytest.warns(UserWarning, match="imaginary"):
        assert z.float().tolist() == [0, 2]
    assert z.bool().tolist() == [True, True]
    for bad in (lambda: z.sum().backward(), lambda: ef.ones(2).mul_(1j), lambda: ef.ones(2).fill_(1j)):
        with pytest.raises(RuntimeError):
            bad()
    with pytest.raises(RuntimeError, match="between real and complex"):
        ef.zeros(2, dtype=ef.cfloat).imag.copy_(z.real)


def test_gradcheck_sees_both_parts():
    z, x = drawn(ef, "cr", (2,))
    assert ef.autograd.gradcheck(lambda z, x: (z * x).exp(), (z, x))
    assert ef.autograd.gradgradcheck(lambda z, x: (z * x).exp(), (z, x))
    assert not ef.autograd.gradcheck(lambda z: z.real + 1j * z.imag.detach(), (z,), raise_exception=False)


def test_parts_are_views():
    z = ef.zeros(3, dtype=ef.cfloat)
    z.real = ef.arange(3.0)
    z[1:].imag.fill_(5)
    ef.view_as_real(z)[0, 1] = -1
    assert z.tolist() == [-1j, 1 + 5j, 2 + 5j]
    with pytest.raises(RuntimeError, match="stride 1"):
        ef.view_as_complex(ef.ones(2, 3).T)


def test_creation_printing_and_copies():
    for values in ([1 + 2j, -30.5 - 1e-2j], [[1j], [2]], 3j, [complex("nan"), 1e9j]):
        assert repr(ef.tensor(values)) == repr(torch.tensor(values))
    assert ef.full((2,), 1j).dtype is ef.complex64
    ef.manual_seed(0)
    z = ef.randn(200, 100, dtype=ef.cdouble)
    assert abs(z.abs().square().mean() - 1) < 0.05
    np.testing.assert_array_equal(z.T.contiguous().numpy(), z.numpy().T)
    assert ef.equal(pickle.loads(pickle.dumps(z)), z)
    assert complex(z[0, 0]) == z[0, 0].item()
    assert ef.angle(ef.tensor([-2, 0, 3])).tolist() == torch.angle(torch.tensor([-2, 0, 3])).tolist()
