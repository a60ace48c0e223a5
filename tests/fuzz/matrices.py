"""Cases for linear algebra, distances and Fourier transforms."""

from unittest import mock

import numpy as np

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import linalg
from eagerflow._backends.native import spectra
from tests.fuzz.cases import Poison, case

_TOLERANCE = 2e-4


def _sizes(draw):
    """A batch and two sides. NaN would spread by the order of elimination, so there is none."""
    draw.poisoned, draw.wild, draw.dtype = False, False, draw.pick(ef.float32, ef.float64)
    batch, most = draw.pick(
        ((), 8), ((), 200), ((3,), 70), ((2, 5), 16), ((37,), 6), ((9, 1), 40), ((600,), 4)
    )
    return batch, draw.size(most), draw.size(most)


def _regular(draw, batch, rows, columns):
    """Well conditioned, and with rows in an order that pivoting must undo."""
    diagonal = np.eye(rows, columns) * np.linspace(3, 6, columns)
    order = np.argsort(draw.values.random((*batch, rows)))
    return draw.tensor((*batch, rows, columns), 0.3 / max(rows, columns) ** 0.5) + ef.tensor(
        diagonal[order], dtype=draw.dtype
    )


def _dominant(draw, batch, size):
    return draw.tensor((*batch, size, size), 0.3 / size) + 2 * ef.eye(size, dtype=draw.dtype)


def _turned(draw, matrices):
    return matrices.mT.contiguous().mT if draw.chance(0.3) else matrices


@case("inv", "slogdet", "cholesky", "cholesky_inverse", "matrix_exp", tolerance=_TOLERANCE)
def square(name, draw):
    batch, size, _ = _sizes(draw)
    if name.startswith("cholesky"):
        return getattr(ef, name)(_turned(draw, _dominant(draw, batch, size)), draw.chance())
    return getattr(linalg, name)(_turned(draw, _regular(draw, batch, size, size)))


@case("solve", "solve_triangular", "cholesky_solve", "lu_solve", "lstsq", tolerance=_TOLERANCE)
def system(name, draw):
    batch, size, columns = _sizes(draw)
    columns = draw.pick(columns, columns, 1)
    own, theirs = draw.pick((batch, batch), (batch, batch), ((), batch), (batch, ()), (batch[-1:], batch))
    rows = size + draw.pick(0, 1, 30) * (name == "lstsq")
    if name == "lstsq" and draw.chance(0.3):
        rows, size = size, rows
    values = draw.tensor((*theirs, rows, columns))
    if name == "solve_triangular":
        matrix = _turned(draw, _dominant(draw, own, size))
        return linalg.solve_triangular(matrix, values, upper=draw.chance(), unitriangular=draw.chance())
    if name == "cholesky_solve":
        return ef.cholesky_solve(values, _dominant(draw, own, size), draw.chance())
    matrix = _turned(draw, _regular(draw, own, rows, size))
    if name == "lu_solve":
        return linalg.lu_solve(*linalg.lu_factor(matrix), values, adjoint=draw.chance())
    return getattr(linalg, name)(matrix, values)


@case("lu", "qr", "reflections", tolerance=_TOLERANCE)
def factors(name, draw):
    batch, rows, columns = _sizes(draw)
    matrix = _turned(draw, _regular(draw, batch, rows, columns))
    if name == "lu":
        return linalg.lu(matrix)
    if name == "qr":
        return linalg.qr(matrix, draw.pick("reduced", "r", "complete"))
    vectors, scales = ef.geqrf(matrix.detach())
    values = draw.tensor((*batch, rows, draw.size(40)), grad=False)
    product = ef.ormqr(vectors, scales, values, transpose=draw.chance())
    return vectors, scales, product, ef.orgqr(vectors[..., :rows], scales[..., : draw.size(300)])


@case("eigh", "svd", "eig", tolerance=_TOLERANCE)
@mock.patch.object(
    spectra, "headroom", mock.Mock(check_limits=bool)
)  # the fuzzer's limit would rule out LAPACK
def spectrum(name, draw):
    """Vectors have no fixed sign, so they are judged by their products."""
    batch, rows, columns = _sizes(draw)
    if name == "svd" and draw.chance(0.2):
        batch, (rows, columns) = draw.pick((), (2,)), draw.sample([draw.size(900, 500), draw.size(40, 17)], 2)
    matrix = draw.tensor((*batch, rows, columns if name == "svd" else rows), grad=False)
    if name == "eigh":
        values, vectors = linalg.eigh(matrix, side := draw.pick("L", "U"))
        return (
            linalg.eigvalsh(matrix, side),
            vectors * values[..., None, :] @ vectors.mT,
            vectors.mT @ vectors,
        )
    if name == "eig":
        values, vectors = linalg.eig(matrix)
        residual = matrix.to(values.dtype) @ vectors - vectors * values[..., None, :]
        return residual.abs(), vectors.abs().norm(2, -2), linalg.eigvals(matrix).abs().sort().values
    left, values, right = linalg.svd(matrix, draw.chance())
    count = values.shape[-1]
    whole = left[..., :count] * values[..., None, :] @ right[..., :count, :]
    return linalg.svdvals(matrix), values, whole, left.mT @ left, right @ right.mT


@case("matmul", "linear", "vector", poison=Poison.PLACES)
def wide_product(name, draw):
    draw.dtype = draw.pick(ef.float32, ef.float64) if name == "vector" else ef.float64
    batch, most = draw.pick(((), 20), ((), 300), ((3,), 70), ((4, 5), 9), ((700,), 4))
    rows, columns, depth = draw.size(most), draw.size(most), draw.size(most)
    if draw.chance(0.15):
        batch, rows, columns, depth = (), draw.size(9), draw.size(4), draw.size(70000, 3000)
    left = draw.tensor((*batch, rows, depth))
    if name == "linear":
        return F.linear(left, draw.tensor((columns, depth)), draw.maybe((columns,)))
    return left @ draw.tensor((depth,) if name == "vector" else (*draw.pick((), batch), depth, columns))


@case("cdist", "pdist", "cross", poison=Poison.SPREADS, tolerance=1e-4)
def between(name, draw):
    batch, rows, length = _sizes(draw)
    scale, p = draw.pick(1, 1, 1, 1e-25, 1e25), draw.pick(1, 2, 2)
    if name == "cross":
        dim, shape = draw.pick(0, 1, 2), [draw.size(40), draw.size(40)]
        other = [draw.pick(each, each, 1) for each in shape]
        return ef.cross(*(draw.tensor((*each[:dim], 3, *each[dim:])) for each in (shape, other)), dim)
    if name == "pdist":
        return F.pdist(draw.tensor((rows, length), scale), p) / scale
    first = draw.tensor((*batch, rows, length), scale)
    second = draw.tensor((*draw.pick(batch, ()), draw.size(90), length), scale)
    return ef.cdist(first, second, p, "donot_use_mm_for_euclid_dist") / scale


@case("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
def fourier(name, draw):
    draw.poisoned, draw.wild, draw.dtype = False, False, draw.pick(ef.float32, ef.float64)
    size = draw.pick(draw.size(40, 2), draw.size(1100, 2), draw.pick(262, 512, 1310, 4096, 20000, 65536))
    shape = [draw.size(max(40 if size > 300 else 1, 20000 // size) if size < 5000 else 3), draw.pick(1, 1, 3)]
    dim = draw.pick(0, 1, 2, 2)
    shape.insert(dim, size)
    if name in ("rfft", "ihfft"):
        signal = draw.tensor(shape)
    else:  # one leaf, since imaginary parts of zero carry the rounding of large real ones
        signal = ef.complex(*draw.tensor([2, *shape]))
        signal = signal.mT.contiguous().mT if draw.chance(0.2) else signal
    result = getattr(ef.fft, name)(
        signal, draw.pick(None, size), dim, draw.pick("backward", "ortho", "forward")
    )
    return ef.view_as_real(result) if result.is_complex() else result


@case(poison=Poison.PLACES)
def spectrogram(draw):
    draw.poisoned, draw.wild, draw.dtype = False, False, draw.pick(ef.float32, ef.float64)
    size = draw.size(300, 2)
    hop, window = draw.size(size), draw.tensor((size,), positive=True)
    signal = draw.tensor((*draw.pick((), (3,)), size + draw.size(2000)))
    frames = ef.stft(signal, size, hop, window=window, return_complex=True)
    return ef.view_as_real(frames), ef.istft(frames, size, hop, window=window.detach() + 1)
