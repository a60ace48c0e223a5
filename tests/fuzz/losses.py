"""Losses, and the distances that some of them are made of."""

import eagerflow as ef
import eagerflow.nn.functional as F
from tests.fuzz.cases import Poison, case


def _reduction(draw):
    return draw.pick("mean", "sum", "none")


def _fitting(draw, shape):
    """A shape that broadcasts to this one."""
    return tuple(size if draw.chance(0.6) else 1 for size in shape[draw.randint(0, len(shape)) :])


def _weight(draw, shape):
    return draw.tensor(_fitting(draw, shape), positive=True, grad=draw.chance()) if draw.chance() else None


def _signs(draw, shape):
    signs = ef.tensor(draw.values.integers(0, 2, shape) * 2 - 1)
    return signs.to(draw.pick(draw.dtype, ef.int64))


def _chances(draw, shape):
    """Made in float64, so that every backend gets the same."""
    return (draw.tensor(shape).double().tanh() * 0.45 + 0.5).to(draw.dtype)


@case("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", poison=Poison.PLACES)
def regression(name, draw):
    shape = draw.shape()
    options = (
        {"beta": draw.number(0.0, 0.3, 1.0)} if name == "smooth_l1_loss" else {"weight": _weight(draw, shape)}
    )
    options |= {"delta": draw.number(0.3, 1.0)} if name == "huber_loss" else {}
    return getattr(F, name)(draw.tensor(shape), draw.tensor(shape), reduction=_reduction(draw), **options)


@case("logits", "chances", "divergence", "poisson", "normal", poison=Poison.PLACES, tolerance=5e-5)
def likelihood(kind, draw):
    shape, reduction = draw.shape(), _reduction(draw)
    if kind == "logits":
        x, target, weights = draw.tensor(shape, draw.pick(1, 30)), _chances(draw, shape), _weight(draw, shape)
        return F.binary_cross_entropy_with_logits(
            x, target, weights, reduction=reduction, pos_weight=_weight(draw, shape)
        )
    if kind == "chances":
        return F.binary_cross_entropy(
            _chances(draw, shape), _chances(draw, shape), _weight(draw, shape), reduction=reduction
        )
    logs = draw.pick(True, False)
    if kind == "divergence":
        target = draw.tensor(_fitting(draw, shape), positive=not logs)
        return F.kl_div(
            draw.tensor(shape), target, reduction=draw.pick("batchmean", "sum", "none"), log_target=logs
        )
    if kind == "poisson":
        x, counts = draw.tensor(shape, positive=not logs), draw.tensor(shape, 3, positive=True)
        return F.poisson_nll_loss(x, counts, logs, draw.pick(True, False), reduction=reduction)
    variance = draw.tensor(draw.pick(shape, shape[:-1]), positive=True)
    return F.gaussian_nll_loss(
        draw.tensor(shape), draw.tensor(shape), variance, logs, draw.pick(1e-6, 0.3), reduction
    )


@case("soft", "ranking", "hinge", poison=Poison.PLACES)
def margin(kind, draw):
    shape, reduction = draw.shape(), _reduction(draw)
    x, signs, margin = draw.tensor(shape, draw.pick(1, 30)), _signs(draw, shape), draw.number(0.3, 1.0)
    if kind == "soft":
        return F.soft_margin_loss(x, signs, reduction=reduction)
    if kind == "ranking":
        return F.margin_ranking_loss(x, draw.tensor(shape), signs, margin, reduction=reduction)
    return F.hinge_embedding_loss(x, signs, margin, reduction=reduction)


@case(poison=Poison.PLACES)
def soft_cross_entropy(draw):
    shape = draw.shape(draw.randint(1, 4))
    weight = draw.maybe(shape[len(shape) > 1 :][:1], positive=True, grad=draw.chance(0.1))
    x, target = draw.tensor(shape, draw.pick(1, 30)), draw.tensor(shape, positive=True)
    return F.cross_entropy(
        x, target, weight, reduction=_reduction(draw), label_smoothing=draw.number(0.0, 0.1)
    )


@case(poison=Poison.PLACES)
def multi_margin_loss(draw):
    samples, classes = draw.shape(2)
    x, labels = draw.tensor((samples, classes)), draw.indices((samples,), classes)
    weight = draw.maybe((classes,), positive=True, grad=draw.chance(0.1))
    return F.multi_margin_loss(
        x, labels, draw.pick(1, 2), draw.number(0.3, 1.0), weight, reduction=_reduction(draw)
    )


@case(poison=Poison.PLACES)
def multilabel_margin_loss(draw):
    shape = draw.size(300), draw.size(40)
    return F.multilabel_margin_loss(
        draw.tensor(shape), draw.indices(shape, shape[1] + 1) - 1, reduction=_reduction(draw)
    )


@case(poison=Poison.PLACES, tolerance=1e-4)
def ctc_loss(draw):
    draw.poisoned = False  # where NaN gets to depends on the order of the sums
    steps, samples, classes = draw.size(draw.pick(9, 300)), draw.size(4), draw.size(40)
    longest = draw.size(max(steps // 2, 2))
    durations, lengths = (
        [draw.randint(0, most) if draw.chance() else most for _ in range(samples)]
        for most in (steps, longest)
    )
    labels = draw.indices(draw.pick((samples, longest), (sum(lengths),)), classes)
    scores = draw.tensor((steps, samples, classes), draw.pick(1, 10))
    return F.ctc_loss(
        scores,
        labels,
        durations,
        lengths,
        draw.integer(0, classes - 1),
        _reduction(draw),
        draw.pick(True, False),
    )


@case("normalize", "cosine", "embedding", "pairs", "triplets", poison=Poison.PLACES, tolerance=5e-5)
def distance(kind, draw):
    shape = draw.shape(2 if kind == "embedding" else None)
    scale = draw.pick(1, 1, 1, 1e25) if draw.dtype is not ef.float16 else 1
    x, y = draw.tensor(shape, scale), draw.tensor(shape, scale)
    if kind == "normalize":
        return F.normalize(x, dim=draw.dim(x), eps=draw.number(1e-12, 1.5))
    if kind == "cosine":
        return F.cosine_similarity(x, y, draw.dim(x), draw.number(1e-8, 1.5))
    if kind == "embedding":
        return F.cosine_embedding_loss(x, y, _signs(draw, shape[:1]), 0.01, reduction=_reduction(draw))
    if kind == "pairs":
        return F.pairwise_distance(x, y, eps=draw.pick(1e-6, 0.5), keepdim=draw.pick(True, False))
    nearer = draw.tensor(shape, scale / 2)  # or the two distances of long rows would cancel
    return F.triplet_margin_loss(x, y, nearer, reduction=_reduction(draw))


@case(poison=Poison.PLACES)
def local_response_norm(draw):
    x = draw.tensor(draw.shape(draw.randint(3, 5), 40000), draw.pick(1, 1, 30, 1e25))
    return F.local_response_norm(
        x, draw.pick(1, 2, 5, 40), draw.number(1e-4, 1.0), draw.pick(0.5, 0.75), draw.pick(1.0, 2.0)
    )


@case("softmax", "log_softmax", poison=Poison.PLACES, tolerance=1e-2)
def in_half_precision(name, draw):
    x = draw.tensor(draw.shape(), draw.pick(1, 5)).to(draw.pick(ef.float16, ef.bfloat16))
    return getattr(x, name)(draw.pick(-1, draw.dim(x)))


@case(poison=Poison.PLACES, tolerance=1e-4)
def second_derivative(draw):
    draw.poisoned, shape = False, draw.shape(None, 2000)
    x = _chances(draw, shape)
    loss = F.binary_cross_entropy(x, _chances(draw, shape), reduction="sum")
    return ef.autograd.grad(loss, x, create_graph=True) if x.requires_grad else loss
