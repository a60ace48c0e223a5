"""Layers and behaviour that PyTorch's `module_db` does not reach."""

import copy

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F

IMAGE = np.random.default_rng(0).standard_normal((2, 8, 6, 4)).astype("float32")
ROWS, OTHERS = IMAGE[0, :, :, 0], IMAGE[1, :, :, 0]
LABELS, OFFSETS = np.array([3, 0, 9, 4, 4, 7, 1, 5]), np.array([0, 3, 3, 6])
TWINS = {
    "Upsample": (lambda nn: nn.Upsample(scale_factor=1.5, mode="bilinear"), IMAGE),
    "UpsamplingNearest2d": (lambda nn: nn.UpsamplingNearest2d((7, 9)), IMAGE),
    "UpsamplingBilinear2d": (lambda nn: nn.UpsamplingBilinear2d(scale_factor=2), IMAGE),
    "PixelShuffle": (lambda nn: nn.PixelShuffle(2), IMAGE),
    "PixelUnshuffle": (lambda nn: nn.PixelUnshuffle(2), IMAGE),
    "ChannelShuffle": (lambda nn: nn.ChannelShuffle(2), IMAGE),
    "Fold": (lambda nn: nn.Sequential(nn.Unfold(3, padding=1), nn.Fold((6, 4), 3, padding=1)), IMAGE),
    "Hardsigmoid": (lambda nn: nn.Hardsigmoid(), IMAGE * 3),
    "RReLU": (lambda nn: nn.RReLU().eval(), IMAGE),
    "CosineSimilarity": (lambda nn: nn.CosineSimilarity(-1), ROWS[:, None], OTHERS),
    "PairwiseDistance": (lambda nn: nn.PairwiseDistance(3), ROWS, OTHERS),
    "TripletMarginLoss": (lambda nn: nn.TripletMarginLoss(swap=True), ROWS, OTHERS, ROWS * 2),
    "TripletMarginWithDistanceLoss": (lambda nn: nn.TripletMarginWithDistanceLoss(), ROWS, OTHERS, -ROWS),
    "EmbeddingBag": (lambda nn: nn.EmbeddingBag(10, 3, mode="max", padding_idx=4), LABELS, OFFSETS),
    "AdaptiveLogSoftmax": (lambda nn: nn.AdaptiveLogSoftmaxWithLoss(6, 10, [3, 6], 2.0), ROWS, LABELS),
    "LazyLinear": (lambda nn: nn.LazyLinear(5), IMAGE),
    "LazyBatchNorm2d": (lambda nn: nn.LazyBatchNorm2d(), IMAGE),
    "LazyInstanceNorm2d": (lambda nn: nn.LazyInstanceNorm2d(), IMAGE),
}


def results(library, layer, arrays):
    inputs = [library.tensor(each, requires_grad=each.dtype.kind == "f") for each in arrays]
    output = layer(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    output.sin().sum().backward()
    grads = [each.grad for each in (*inputs, *layer.parameters()) if each.requires_grad]
    return [each.detach().numpy() for each in (output, *grads)]


@pytest.mark.parametrize("name", TWINS)
def test_layer_matches_pytorch(name):
    build, *arrays = TWINS[name]
    theirs, ours = build(torch.nn), build(nn)
    expected = results(torch, theirs, arrays)
    ours.load_state_dict({key: ef.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    for actual, wanted in zip(results(ef, ours, arrays), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)
    assert type(ours).__name__ == type(theirs).__name__


def test_max_unpool_undoes_max_pool():
    pooled, indices = nn.MaxPool2d(2, return_indices=True)(ef.tensor(IMAGE).abs())
    restored = nn.MaxUnpool2d(2)(pooled, indices, output_size=(7, 4))
    assert restored.shape == (2, 8, 7, 4) and restored.count_nonzero() == pooled.numel()
    assert ef.equal(F.max_pool2d(restored, 2), pooled)


def test_a_lazy_layer_keeps_its_parameters_and_dtype():
    model = copy.deepcopy(nn.Sequential(nn.LazyConv2d(3, 2), nn.LazyBatchNorm2d(), nn.LazyLinear(2))).double()
    before = list(model.parameters())
    optimizer = ef.optim.SGD(before, lr=0.1)
    with pytest.raises(ValueError, match="run one batch"):
        nn.init.normal_(model[0].weight)
    model(ef.tensor(IMAGE).double()).square().sum().backward()
    weight = model[2].weight.detach().clone()
    optimizer.step()
    assert [type(each) for each in model] == [nn.Conv2d, nn.BatchNorm2d, nn.Linear]
    assert all(old is new and type(new) is nn.Parameter for old, new in zip(before, model.parameters()))
    assert weight.shape == (2, 3) and not ef.equal(weight, model[2].weight)


@pytest.mark.parametrize("layer", [nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)])
def test_alpha_dropout_keeps_mean_and_variance(layer):
    ef.manual_seed(0)
    output = layer(ef.randn(200, 100, 4))
    assert abs(output.mean()) < 0.03 and abs(output.var() - 1) < 0.03
    assert np.unique(output.numpy(), return_counts=True)[1].max() / output.numel() == pytest.approx(
        0.3, abs=0.02
    )


def test_rrelu_draws_a_slope_for_each_element():
    ef.manual_seed(0)
    x = ef.full((1000,), -1.0, requires_grad=True)
    y = F.rrelu(x, 0.1, 0.3, training=True)
    y.sum().backward()
    assert ef.equal(x.grad, -y) and 0.1 <= x.grad.min() < 0.11 and 0.29 < x.grad.max() <= 0.3


def test_hard_gumbel_softmax_samples_the_distribution():
    ef.manual_seed(0)
    logits = ef.tensor([0.1, 0.2, 0.7]).log().requires_grad_()
    samples = F.gumbel_softmax(logits.expand(5000, 3), hard=True)
    samples[:, 0].sum().backward()
    assert set(samples.flatten().tolist()) == {0, 1} and logits.grad[0] > 0
    assert ef.allclose(samples.mean(0), logits.exp(), atol=0.03)


def test_a_second_derivative_of_ctc_raises():
    scores = ef.randn(5, 1, 3, requires_grad=True)
    loss = F.ctc_loss(scores.log_softmax(2), ef.tensor([[1, 2]]), [5], [2])
    with pytest.raises(RuntimeError, match="not differentiable"):
        ef.autograd.grad(loss, scores, create_graph=True)


def test_an_assigned_buffer_is_registered():
    module = nn.Module()
    module.kept, module.scratch = nn.Buffer(ef.ones(2)), nn.Buffer(ef.ones(2), persistent=False)
    module.derived = module.kept + 1
    assert list(dict(module.named_buffers())) == ["kept", "scratch"] and list(module.state_dict()) == ["kept"]
    assert isinstance(module.kept, nn.Buffer) and module.double().scratch.dtype is ef.float64


def test_global_hooks_run_first_on_every_module():
    model, seen, hooks = nn.Sequential(nn.ReLU()), [], nn.modules.module
    model.register_forward_hook(lambda *_: seen.append("own"))
    with (
        hooks.register_module_forward_pre_hook(lambda module, args: args[0] + 1),
        hooks.register_module_forward_hook(lambda module, *_: seen.append(type(module).__name__)),
        hooks.register_module_full_backward_hook(lambda *_: seen.append("backward")),
    ):
        output = model(ef.zeros((), requires_grad=True))
        output.backward()
    assert output == 2 and seen == ["ReLU", "Sequential", "own", "backward", "backward"]
    assert model(ef.zeros(())) == 0


def test_base_classes_can_be_subclassed():
    class Conv(nn.modules.conv._ConvNd):
        def __init__(self):
            pair = nn.modules.utils._pair
            super().__init__(8, 2, pair(3), pair(1), pair(0), pair(1), False, pair(0), 1, True, "zeros")

    class Norm(nn.modules.batchnorm._BatchNorm):
        def _check_input_dim(self, input):
            pass

    assert Conv().weight.shape == (2, 8, 3, 3)
    assert Norm(8)(ef.tensor(IMAGE)).mean().abs() < 1e-6
    assert not isinstance(nn.InstanceNorm2d(2), nn.modules.batchnorm._BatchNorm)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda x: F.interpolate(x)),
        (ValueError, lambda x: F.interpolate(x, (2, 2, 2))),
        (ValueError, lambda x: F.interpolate(x, 2, align_corners=True)),
        (RuntimeError, lambda x: F.interpolate(x, scale_factor=0.01)),
        (NotImplementedError, lambda x: F.interpolate(x, 2, mode="linear")),
        (RuntimeError, lambda x: F.unfold(x, 7)),
        (RuntimeError, lambda x: F.fold(x[0], 5, 2)),
        (RuntimeError, lambda x: F.pixel_shuffle(x, 3)),
        (RuntimeError, lambda x: F.grid_sample(x, x)),
        (RuntimeError, lambda x: F.prelu(x, ef.ones(3))),
        (RuntimeError, lambda x: F.max_unpool2d(x, ef.full(x.shape, 96), 2)),
        (RuntimeError, lambda x: F.ctc_loss(x[0], ef.full((6, 2), 4), [8] * 6, [2] * 6)),
        (RuntimeError, lambda x: F.embedding_bag(ef.tensor([0, 1]), x[0, 0], ef.tensor([0, 3]))),
        (ValueError, lambda x: F.gaussian_nll_loss(x, x, -1.0)),
    ],
)
def test_bad_arguments_raise(error, call):
    with pytest.raises(error):
        call(ef.tensor(IMAGE))
