"""Pruning and fusion, against PyTorch and against what they replace."""

import copy
import importlib

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn.utils import fusion, prune


def noise(T, *shape, seed=0):
    return T.from_numpy(np.random.default_rng(seed).standard_normal(shape, "float32"))


def seeded(T, module):
    with T.no_grad():
        for seed, each in enumerate(module.state_dict().values()):
            each.copy_(noise(T, each.numel(), seed=seed).view(each.shape) + 3 * (each.ndim == 1))
    return module


def every_other(P):
    class EveryOther(P.BasePruningMethod):
        PRUNING_TYPE = "unstructured"

        def compute_mask(self, t, default_mask):
            mask = default_mask.clone()
            mask.view(-1)[::2] = 0
            return mask

    return EveryOther


STEPS = {
    "identity": lambda T, P, m: P.identity(m, "weight"),
    "share": lambda T, P, m: P.l1_unstructured(m, "weight", 0.3),
    "scores": lambda T, P, m: P.l1_unstructured(m, "weight", 7, noise(T, 6, 4, 3, seed=9)),
    "filters": lambda T, P, m: P.ln_structured(m, "weight", 0.34, 2, 0),
    "last": lambda T, P, m: P.ln_structured(m, "weight", 1, float("inf"), -1),
    "mask": lambda T, P, m: P.custom_from_mask(m, "weight", noise(T, 6, 4, 3, seed=8) > -1),
    "global": lambda T, P, m: P.global_unstructured(
        [(m, "weight"), (m, "bias")], P.L1Unstructured, amount=0.7
    ),
    "own": lambda T, P, m: every_other(P).apply(m, "weight"),
}


@pytest.mark.parametrize("second", STEPS)
@pytest.mark.parametrize("first", ["share", "filters", "global", "own"])
def test_two_prunings_train_and_are_removed_as_in_pytorch(first, second):
    def history(T):
        P, layer = importlib.import_module(f"{T.__name__}.nn.utils.prune"), seeded(T, T.nn.Conv1d(4, 6, 3))
        original = layer.weight
        for step in (first, second):
            STEPS[step](T, P, layer)
        layer(noise(T, 2, 4, 5)).square().sum().backward()
        seen = [*layer.state_dict().items(), ("gradient", layer.weight_orig.grad)]
        hooks = [type(each).__name__ for each in layer._forward_pre_hooks.values()]
        P.remove(layer, "weight")
        assert layer.weight is original
        seen += layer.state_dict().items()
        return hooks, P.is_pruned(layer), [name for name, _ in seen], [each.tolist() for _, each in seen]

    (*ours, our_values), (*theirs, their_values) = history(ef), history(torch)
    assert ours == theirs
    for got, expected in zip(our_values, their_values):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_random_pruning_takes_its_amount_of_what_is_left():
    layer = nn.Linear(10, 8)
    prune.random_structured(prune.random_structured(layer, "weight", 2, 0), "weight", 0.5, 0)
    assert sorted(layer.weight_mask.sum(1).tolist()) == [0] * 5 + [10] * 3
    assert prune.random_unstructured(layer, "weight", 0.1).weight_mask.sum() == 27
    assert prune.RandomUnstructured(3).prune(ef.ones(9)).sum() == 6


def test_a_pruned_weight_is_never_stale():
    attention = nn.MultiheadAttention(4, 1)  # it reads `out_proj.weight`, and never calls that layer
    prune.l1_unstructured(attention.out_proj, "weight", 0.5)
    optimizer, x = ef.optim.SGD(attention.parameters(), 0.1), ef.ones(3, 4)
    for _ in range(2):
        attention(x, x, x)[0].sum().backward()
        optimizer.step()
    for layer in (attention.out_proj, copy.deepcopy(attention).out_proj):
        assert ef.equal(layer.weight, attention.out_proj.weight_orig * attention.out_proj.weight_mask)


@pytest.mark.parametrize(("writer", "reader"), [(ef, torch), (torch, ef), (ef, ef)])
def test_a_pruned_module_is_saved_whole(writer, reader, tmp_path):
    P, layer = importlib.import_module(f"{writer.__name__}.nn.utils.prune"), writer.nn.Linear(4, 3)
    writer.save(P.ln_structured(P.l1_unstructured(layer, "weight", 2), "weight", 1, 1, 1), tmp_path / "m")
    loaded = reader.load(tmp_path / "m", weights_only=False)
    loaded.weight_orig.data.fill_(1)
    np.testing.assert_allclose(
        (loaded(reader.eye(4)) - loaded.bias).T.tolist(), layer.weight_mask.tolist(), atol=1e-6
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: prune.l1_unstructured(m, "weight", 13), ValueError, "at most 12"),
        (lambda m: prune.l1_unstructured(m, "weight", 1.5), ValueError, "from 0 to 1"),
        (lambda m: prune.l1_unstructured(m, "weight", "1"), TypeError, "int or a float"),
        (lambda m: prune.l1_unstructured(m, "weight", 1, ef.ones(2)), AssertionError, "same shape"),
        (lambda m: prune.ln_structured(m, "bias", 1, 2, 0), ValueError, "2 or more dimensions"),
        (lambda m: prune.random_structured(m, "weight", 1, 2), IndexError, "invalid dim 2"),
        (lambda m: prune.custom_from_mask(m, "weight", ef.ones(4)), AssertionError, "mask of shape"),
        (
            lambda m: prune.global_unstructured([(m, "weight")], prune.RandomStructured, amount=1),
            TypeError,
            "unstr",
        ),
        (lambda m: prune.remove(m, "weight"), ValueError, "pruned first"),
    ],
)
def test_a_refused_pruning_changes_nothing(call, error, message):
    layer = nn.Linear(4, 3)
    with pytest.raises(error, match=message):
        call(layer)
    assert list(layer.state_dict()) == ["weight", "bias"] and not prune.is_pruned(layer)


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6), (2, 4, 5, 5)),
        (nn.Conv1d(4, 6, 3, bias=False), nn.BatchNorm1d(6, affine=False), (2, 4, 5)),
        (nn.ConvTranspose2d(4, 6, 3, bias=False), nn.BatchNorm2d(6), (2, 4, 3, 3)),
        (nn.ConvTranspose1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), (2, 4, 3)),
        (nn.Linear(4, 6), nn.BatchNorm1d(6), (2, 4)),
        (nn.Linear(4, 6, bias=False), nn.BatchNorm1d(1), (2, 1, 4)),
    ],
)
def test_a_fused_layer_does_the_work_of_both(layer, norm, shape):
    both, x = seeded(ef, nn.Sequential(layer, norm)), noise(ef, *shape)
    fuse = fusion.fuse_linear_bn_eval if isinstance(layer, nn.Linear) else fusion.fuse_conv_bn_eval
    with pytest.raises(AssertionError, match="eval"):
        fuse(layer, norm)
    expected = both.eval()(x)
    ef.testing.assert_close(fuse(layer, norm)(x), expected, rtol=1e-4, atol=1e-4)
    assert ef.equal(both(x), expected)


@pytest.mark.parametrize("name", ["fuse_conv_bn_weights", "fuse_linear_bn_weights"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_fused_weights_are_pytorchs(name, has_bias):
    def fused(T):
        weight, (bias, *rest) = noise(T, 3, 2), noise(T, 5, 3, seed=1).abs()
        results = getattr(T.nn.utils, name)(
            weight.requires_grad_(), bias if has_bias else None, *rest[:2], 0.1, *rest[2:]
        )
        return [each.requires_grad for each in results], [
            value for each in results for value in each.flatten().tolist()
        ]

    (flags, values), (their_flags, their_values) = fused(ef), fused(torch)
    assert flags == their_flags and values == pytest.approx(their_values, rel=1e-5)
