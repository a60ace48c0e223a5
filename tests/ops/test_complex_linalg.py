"""Complex matrices: PyTorch's samples, second derivatives, and what its samples leave out."""

from fnmatch import fnmatchcase

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.conformance import ops
from tests.conformance.compare import PASS

PATTERNS = (
    "linalg.* cholesky_* dist geqrf logdet lu lu_solve lu_unpack matrix_exp nn.functional.conv* norm norm/* "
    "nn.functional.normalize ormqr pinverse qr std* svd triangular_solve var*"
)
# Cholesky's gradient is fixed only in Hermitian directions, so finite differences judge it. One is slow.
NAMES = [
    name
    for name in ops.NAMES
    if any(fnmatchcase(name, each) for each in PATTERNS.split())
    and not name.startswith(("linalg.cholesky", "linalg.pinv/singular"))
]
FUNCTIONS = {
    "cholesky": lambda a: ef.linalg.cholesky(a @ a.mH),
    "cholesky/upper": lambda a: ef.linalg.cholesky(a @ a.mH, upper=True),
    "det": ef.linalg.det,
    "eig": lambda a: (found := ef.linalg.eig(a)).eigenvectors.abs() @ found.eigenvalues.abs(),
    "eigh": lambda a: ef.linalg.eigh(a + a.mH, "U").eigenvectors.abs(),
    "inv": ef.linalg.inv,
    "pinv": lambda a: ef.linalg.pinv(a[:2]),
    "qr": lambda a: ef.linalg.qr(a[:2]).R,
    "slogdet": lambda a: ef.linalg.slogdet(a).sign,
    "svd": lambda a: (found := ef.linalg.svd(a[:2], False)).U @ found.Vh,
}


def matrix(dtype=ef.complex128):
    parts = np.random.default_rng(0).standard_normal((2, 3, 3))
    return ef.tensor(
        parts[0] + 1j * parts[1] if dtype.is_complex else parts[0], dtype=dtype, requires_grad=True
    )


@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_samples(name):
    result = ops.check(name, [torch.complex128])
    assert result.status == PASS, result.detail


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, ef.complex128) for name in FUNCTIONS), ("eig", ef.float64)]
)
def test_two_derivatives_agree_with_finite_differences(name, dtype):
    assert ef.autograd.gradcheck(FUNCTIONS[name], matrix(dtype))
    assert ef.autograd.gradgradcheck(FUNCTIONS[name], matrix(dtype))


@pytest.mark.parametrize(("name", "at"), [("eig", 1), ("eigh", 1), ("svd", 0)])
def test_a_loss_that_depends_on_a_phase_raises(name, at):
    with pytest.raises(RuntimeError, match=f"{name}: the loss depends on the phase"):
        getattr(ef.linalg, name)(matrix())[at].real.sum().backward()


def test_singular_and_indefinite_matrices():
    values = [[1 + 1j, 2j], [2 + 2j, 4j]]
    found = []
    for T in ef, torch:
        a = T.tensor(values, dtype=T.complex128)
        info = T.linalg.inv_ex(a).info, T.linalg.cholesky_ex(a + a.mH).info
        found.append([each.item() for each in (*info, *T.linalg.slogdet(a), T.linalg.matrix_rank(a))])
    assert found[0] == found[1]
    assert ef.autograd.gradcheck(ef.linalg.det, ef.tensor(values, dtype=ef.complex128, requires_grad=True))


def test_a_sketch_of_full_rank_gives_the_matrix():
    for a in matrix()[:2], matrix()[:, :2]:
        left, values, right = ef.svd_lowrank(a, 2)
        ef.testing.assert_close(left * values @ right.mH, a)


def test_forward_mode_and_mapping():
    a = matrix().detach()
    for function in FUNCTIONS.values():
        step = (function(a + 1e-6 * a.mT) - function(a - 1e-6 * a.mT)) / 2e-6
        ef.testing.assert_close(ef.func.jvp(function, (a,), (a.mT,))[1], step, rtol=1e-5, atol=1e-6)
        ef.testing.assert_close(ef.func.vmap(function)(ef.stack([a * 2, a]))[1], function(a))


def test_a_unitary_weight_and_no_distances():
    layer = ef.nn.utils.parametrizations.orthogonal(ef.nn.Linear(3, 2, dtype=ef.complex128))
    layer.parametrizations.weight.original.data += matrix().detach()[:2]
    ef.testing.assert_close(layer.weight @ layer.weight.mH, ef.eye(2, dtype=ef.complex128))
    with pytest.raises(RuntimeError, match="cdist: expected a floating-point"):
        ef.cdist(matrix(), matrix())
