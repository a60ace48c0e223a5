import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow.nn import functional as F

SCORES, LABELS = ef.zeros(3, 4), ef.tensor([0, 1, 2])
both_functions = pytest.mark.parametrize("function", [F.cross_entropy, F.nll_loss])
both_backends = pytest.mark.parametrize("backend", ["native", "reference"])


@both_functions
@both_backends
@pytest.mark.parametrize("label", [4, -1, 2**62])
def test_a_label_out_of_range_is_named(function, backend, label):
    with only_backends(backend), pytest.raises(IndexError, match=f"Target {label} is out of .* 4 classes"):
        function(SCORES, ef.tensor([0, -100, label]))


@both_functions
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((SCORES, LABELS.float()), RuntimeError, "class labels of dtype int64"),
        ((SCORES, LABELS[:2]), ValueError, r"batch_size \(3\) to match target batch_size \(2\)"),
        ((SCORES, LABELS[:, None]), RuntimeError, "one class label a sample"),
        ((SCORES.long(), LABELS), RuntimeError, "floating-point"),
        ((SCORES[0, 0], LABELS[0]), ValueError, "0-d"),
        ((SCORES[:, :0], LABELS), IndexError, "0 classes"),
        ((SCORES, LABELS, ef.ones(3)), RuntimeError, "each of the 4 classes"),
        ((SCORES, LABELS, ef.ones(4).double()), RuntimeError, "weight is eagerflow.float64"),
        ((SCORES, [0, 1, 2]), TypeError, "'target' must be a Tensor"),
        ((SCORES, LABELS, None, None, -100, None, "average"), ValueError, "reduction must be"),
    ],
)
def test_bad_class_arguments(function, arguments, error, words):
    with pytest.raises(error, match=words):
        function(*arguments)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: F.cross_entropy(SCORES, LABELS, label_smoothing=2), RuntimeError, "label_smoothing"),
        (lambda: F.cross_entropy(SCORES, SCORES, ignore_index=0), RuntimeError, "ignore_index"),
        (lambda: F.mse_loss(SCORES, SCORES.T), RuntimeError, "mse_loss: shapes"),
        (lambda: F.huber_loss(SCORES, SCORES, delta=0), RuntimeError, "delta"),
        (lambda: F.smooth_l1_loss(SCORES, SCORES, beta=-1), RuntimeError, "beta"),
        (lambda: F.binary_cross_entropy(SCORES + 2, SCORES), RuntimeError, "input should be between"),
        (lambda: F.binary_cross_entropy(SCORES, SCORES - 1), RuntimeError, "target should be between"),
        (lambda: F.binary_cross_entropy(SCORES, SCORES[0]), ValueError, "target size"),
        (lambda: F.binary_cross_entropy_with_logits(SCORES, SCORES.long()), RuntimeError, "floating-point"),
        (lambda: F.binary_cross_entropy(SCORES, SCORES, ef.ones(2, 3, 4)), RuntimeError, "does not fit"),
    ],
)
def test_other_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


@both_functions
def test_an_unbatched_label_may_have_one_dimension(function):
    scores = ef.randn(4)
    assert function(scores, ef.tensor([2])) == function(scores, ef.tensor(2))


def test_broadcasting_and_the_old_flags_warn():
    with pytest.warns(UserWarning, match="target size"):
        F.mse_loss(ef.ones(3, 1), ef.ones(3))
    with pytest.warns(UserWarning, match="deprecated"):
        assert nn.L1Loss(size_average=False)(SCORES + 1, SCORES).item() == 12


@both_backends
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("create_graph", [False, True])
def test_ignoring_every_target_gives_nan_and_no_gradient(backend, smoothing, create_graph):
    x = ef.randn(3, 4, requires_grad=True)
    with only_backends(backend):
        loss = F.cross_entropy(x, ef.full((3,), -100), label_smoothing=smoothing)
        (grad,) = ef.autograd.grad(loss, x, create_graph=create_graph)
    assert loss.isnan() and not grad.any()


def test_cross_entropy_is_one_kernel_each_way():
    x, seed = ef.randn(3, 4, requires_grad=True), ef.tensor(1.0)
    with ef.profiler.profile() as profiler:
        F.cross_entropy(x, LABELS).backward(seed)
    ran = [(event.name, event.backend) for event in profiler.events()]
    into_grad = [] if CAN_REUSE else [("copy", "native")]
    assert ran == [("cross_entropy", "native"), ("cross_entropy_backward", "native"), *into_grad]


def test_thread_count_does_not_change_cross_entropy():
    x, labels, before = ef.randn(301, 257, requires_grad=True), ef.randint(257, (301,)), ef.get_num_threads()
    found = []
    try:
        for threads in (1, 3):
            ef.set_num_threads(threads)
            loss = F.cross_entropy(x, labels)
            found.append((loss.item(), ef.autograd.grad(loss, x)[0].tolist()))
    finally:
        ef.set_num_threads(before)
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CrossEntropyLoss", {"weight": [1.0, 2, 3], "ignore_index": 0, "label_smoothing": 0.1}),
        ("NLLLoss", {"weight": [1.0, 2, 3], "ignore_index": 0}),
        ("MSELoss", {}),
        ("L1Loss", {}),
        ("SmoothL1Loss", {"beta": 0.2}),
        ("HuberLoss", {"delta": 0.2}),
        ("BCELoss", {"weight": [1.0, 2, 3]}),
        ("BCEWithLogitsLoss", {"weight": [1.0, 2, 3], "pos_weight": [3.0, 1, 2]}),
    ],
)
def test_layers_agree_with_pytorch(name, options):
    input, target = np.random.default_rng(0).random((2, 4, 3), "float32")
    target = np.array([0, 1, 2, 1]) if "ignore_index" in options else target

    def run(T):
        given = {key: T.tensor(value) if isinstance(value, list) else value for key, value in options.items()}
        layer = getattr(T.nn, name)(reduction="sum", **given)
        return layer(T.tensor(input), T.tensor(target)).item(), list(layer.state_dict())

    (ours, our_keys), (theirs, their_keys) = run(ef), run(torch)
    assert (ours, our_keys) == (pytest.approx(theirs, rel=1e-5), their_keys)


@both_functions
@both_backends
def test_the_infinite_weight_of_an_absent_class_stays_out_of_the_gradient(function, backend):
    def gradient(absent):
        scores = SCORES.clone().requires_grad_()
        with only_backends(backend):
            function(scores, LABELS, ef.tensor([1.0, 2.0, 3.0, absent])).backward()
        return scores.grad

    assert ef.equal(gradient(float("inf")), gradient(1.0))
