import numpy as np
import pytest
import torch

import eagerflow as ef


def vector_valued(a, b, unused):
    return (a @ b).sin(), a.sum() * b.exp(), a.detach()


def scalar_valued(a, b, unused):
    return (a @ b).sin().sum() + a.sum()


def leaves(value):
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple) else [value]


def results(T, name, create_graph):
    values = np.random.default_rng(0)

    def drawn(*shapes):
        return tuple(T.tensor(values.normal(size=shape), requires_grad=True) for shape in shapes)

    shapes = (2, 3), (3,), (2,)
    inputs, v = drawn(*shapes), drawn(*([(2,), (3,), (2, 3)] if name == "vjp" else shapes))
    function = scalar_valued if name in ("hessian", "hvp", "vhp") else vector_valued
    vectors = () if name in ("jacobian", "hessian") else (v,)
    with T.set_grad_enabled(create_graph):
        found = leaves(getattr(T.autograd.functional, name)(function, inputs, *vectors, create_graph))
    if create_graph:
        return found + list(T.autograd.grad(sum(each.square().sum() for each in found), inputs[:2]))
    assert not any(each.requires_grad for each in found)
    return found


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ef.autograd.functional.__all__)
def test_agrees_with_pytorch(name, create_graph):
    for got, expected in zip(
        results(ef, name, create_graph), results(torch, name, create_graph), strict=True
    ):
        np.testing.assert_allclose(got.detach().numpy(), expected.detach().numpy(), atol=1e-12, strict=True)


def test_bare_tensors_and_errors():
    functional, x = ef.autograd.functional, ef.tensor([1.0, 2.0])
    assert functional.jacobian(ef.square, x).tolist() == [[2, 0], [0, 4]]
    assert functional.hessian(ef.sum, x).tolist() == [[0, 0], [0, 0]]
    assert functional.vjp(ef.sum, x)[1].tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="strict"):
        functional.hessian(ef.sum, x, strict=True)
    with pytest.raises(RuntimeError, match="single element"):
        functional.hessian(ef.square, x)
    with pytest.raises(RuntimeError, match="expected v"):
        functional.jvp(ef.square, x)
