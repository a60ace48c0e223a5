import math

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.distributions.test_distributions import assert_same

D = ef.distributions

# Each takes real numbers of shape (2, 3, 3).
TRANSFORMS = {
    "abs": lambda T, D, C: D.AbsTransform(),
    "power": lambda T, D, C: D.ComposeTransform([D.ExpTransform(), D.PowerTransform(T.tensor([0.5, -2, 4]))]),
    "cdf": lambda T, D, C: D.CumulativeDistributionTransform(D.Laplace(T.zeros(3).double(), 2)),
    "reshape": lambda T, D, C: D.ReshapeTransform((3, 3), (9,)),
    "independent": lambda T, D, C: D.IndependentTransform(D.StickBreakingTransform(), 1),
    "cat": lambda T, D, C: D.CatTransform([D.ExpTransform(), D.TanhTransform()], -1, [1, 2]),
    "cat in events": lambda T, D, C: D.CatTransform(
        [D.AffineTransform(1, 2, 1), D.ExpTransform()], -1, [2, 1]
    ),
    "cat of events": lambda T, D, C: D.CatTransform([D.AffineTransform(1, 2, 1), D.ExpTransform()]),
    "stack": lambda T, D, C: D.StackTransform([D.ExpTransform(), D.TanhTransform(), D.SigmoidTransform()], 1),
}
CONSTRAINTS = [
    "real", "real_vector", "positive", "nonnegative", "unit_interval", "simplex", "corr_cholesky", "boolean",
    "lower_cholesky", "lower_triangular", "positive_definite", "positive_semidefinite", "square", "symmetric",
]  # fmt: skip
SETS = {name: lambda T, C, name=name: getattr(C, name) for name in CONSTRAINTS} | {
    "less_than": lambda T, C: C.less_than(T.tensor([1.0, 2, 3])),
    "interval": lambda T, C: C.interval(-2, T.tensor([1.0, 2, 3]).double()),
    "half_open_interval": lambda T, C: C.half_open_interval(0, 3),
    "cat": lambda T, C: C.cat([C.positive, C.unit_interval], 1, [2, 1]),
    "stack": lambda T, C: C.stack([C.real, C.less_than(0)]),
    "independent": lambda T, C: C.independent(C.positive, 2),
}
VALUES = np.random.default_rng(0).normal(size=(2, 3, 3))


def behaviour(T, transform):
    x = T.tensor(VALUES, requires_grad=True)
    y = transform(x)
    values = [y, transform.inv(y)]
    if transform.bijective:
        values += [transform.log_abs_det_jacobian(x, y), transform.inv.log_abs_det_jacobian(y, x)]
    values += [T.autograd.grad(each.sin().sum() + x.sum(), x, retain_graph=True)[0] for each in values]
    shapes = tuple(transform.forward_shape(x.shape)), tuple(transform.inverse_shape(y.shape))
    facts = transform.bijective, transform.domain.event_dim, transform.codomain.event_dim, shapes
    return facts, [each.detach().numpy() for each in values]


def assert_alike(make):
    (facts, values), (their_facts, expected) = (behaviour(T, make(T)) for T in (ef, torch))
    assert facts == their_facts
    for index, pair in enumerate(zip(values, expected)):
        assert_same(*([each] for each in pair), f"result {index}")


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_with_pytorch(name):
    assert_alike(lambda T: TRANSFORMS[name](T, T.distributions, T.distributions.constraints))


@pytest.mark.parametrize("registry", ["biject_to", "transform_to"])
@pytest.mark.parametrize("name", SETS)
def test_registered_transforms_agree_with_pytorch_and_land_in_their_set(name, registry):
    def make(T):
        return getattr(T.distributions, registry)(SETS[name](T, T.distributions.constraints))

    try:
        make(torch)
    except NotImplementedError:
        with pytest.raises(NotImplementedError, match="no transform"):
            make(ef)
        return
    assert_alike(make)
    assert SETS[name](ef, D.constraints).check(make(ef)(ef.tensor(VALUES))).all()


@pytest.mark.parametrize("name", SETS)
def test_constraints_agree_with_pytorch(name):
    lower = np.tril(abs(VALUES))
    unit = lower / np.linalg.norm(lower, axis=-1, keepdims=True)
    for values in (VALUES, np.tril(VALUES), lower, unit, lower @ lower.mT, VALUES + VALUES.mT, 0 * VALUES):
        ours, theirs = (SETS[name](T, T.distributions.constraints) for T in (ef, torch))
        assert (ours.event_dim, ours.is_discrete) == (theirs.event_dim, theirs.is_discrete)
        assert ours.check(ef.tensor(values)).tolist() == theirs.check(torch.tensor(values)).tolist()


@pytest.mark.parametrize("name", ["square", "symmetric", "positive_definite", "positive_semidefinite"])
def test_an_oblong_matrix_is_not_square(name):
    assert getattr(D.constraints, name).check(ef.ones(2, 3, 4)).tolist() == [False, False]


@pytest.mark.parametrize("transform", [D.StickBreakingTransform(), D.CorrCholeskyTransform()])
def test_far_values_map_back(transform):
    x = ef.tensor([12.0, -9, 11, 3, 10, -8])
    y = transform(x)
    assert transform.codomain.check(y) and transform.inv(y).allclose(x, atol=1e-4)
    assert math.isfinite(transform.log_abs_det_jacobian(x, y))


@pytest.mark.parametrize("diag", [-3, -1, 0, 1, 3])
def test_triangles_as_vectors(diag):
    matrices = ef.arange(32.0).view(2, 4, 4)
    vectors = D.utils.tril_matrix_to_vec(matrices, diag)
    assert (
        vectors.tolist()
        == torch.distributions.utils.tril_matrix_to_vec(torch.tensor(matrices.numpy()), diag).tolist()
    )
    assert D.utils.vec_to_tril_matrix(vectors, diag).equal(matrices.tril(diag))


def test_a_users_constraint_is_registered():
    class Huge(D.constraints.Constraint):
        pass

    registry = D.constraint_registry.ConstraintRegistry()
    registry.register(Huge)(lambda constraint: D.ExpTransform())
    assert registry(Huge()) == D.ExpTransform()
    with pytest.raises(TypeError, match="expected a Constraint"):
        registry.register(int, abs)


@pytest.mark.parametrize(
    "call",
    [
        lambda T, D: D.ReshapeTransform((2, 3), (5,)),
        lambda T, D: D.ReshapeTransform((2, 3), (6,)).forward_shape((3, 2)),
        lambda T, D: D.CorrCholeskyTransform().forward_shape((4,)),
        lambda T, D: D.StickBreakingTransform().forward_shape(()),
        lambda T, D: D.IndependentTransform(D.ExpTransform(), 2)(T.ones(3)),
        lambda T, D: D.StackTransform([D.ExpTransform()])(T.ones(3)),
        lambda T, D: D.CatTransform([D.ExpTransform()], 0, [1, 2]),
        lambda T, D: D.LKJCholesky(1),
        lambda T, D: D.LowRankMultivariateNormal(T.ones(3), T.ones(2, 1), T.ones(3)),
        lambda T, D: D.Pareto(2, 1).log_prob(T.tensor(1.0)),
        lambda T, D: D.HalfCauchy(-1),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    with pytest.raises((ValueError, AssertionError)) as expected:
        call(torch, torch.distributions)
    with pytest.raises(expected.type):
        call(ef, D)
