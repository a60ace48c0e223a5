"""The launches and waits of a steady step, on real CuPy. A call of cuDNN or cuBLAS counts as one launch."""

import json
import sys

import measure
import pytest
from workloads import WORKLOADS

import eagerflow as ef
from eagerflow.nn import functional as F
from tests.cuda.conftest import needs_wheels
from tests.cuda.stub import cost
from tests.distributed.launching import run

pytestmark = needs_wheels
PRECISIONS = "float32", "bfloat16", "autocast to bfloat16", "scaled float16"
# The most launches, in each precision.
STEPS = {
    "tiny_ops": (801, 1255, 801, 820),
    "mlp": (27, 32, 42, 61),
    "convnet": (42, 55, 69, 88),
    "resnet18_train": (285, 442, 384, 403),
    "resnet18_infer": (91, 191, 133, 133),
    "mobilenet": (293, 412, 348, 367),
    "gpt": (356, 459, 466, 485),
    "lstm": (38, 43, 74, 93),
    "gru": (37, 42, 72, 91),
}
# The most launches, and the waits: the model's own reads of its mask, as many as it makes on PyTorch.
MODELS = {"bert": (338, 1), "llama": (437, 2), "vit": (290, 0), "t5": (1050, 2)}


def step_of(workload, precision):
    job = measure.moved(WORKLOADS[workload](ef), "cuda")
    if precision == "bfloat16":
        job.model.bfloat16()
        job.batch = [each.bfloat16() if each.is_floating_point() else each for each in job.batch]
    half = {"autocast to bfloat16": ef.bfloat16, "scaled float16": ef.float16}.get(precision)
    job.loss = ef.autocast("cuda", half, enabled=half is not None)(job.loss)
    if half is not ef.float16 or job.optimizer is None:
        return measure.make_step(ef, job), 0
    optimizer = getattr(ef.optim, job.optimizer[0])(job.model.parameters(), **job.optimizer[1])
    scaler = ef.amp.GradScaler("cuda")

    def step():
        optimizer.zero_grad()
        scaler.scale(job.loss(job.model, *job.batch)).backward()
        scaler.unscale_(optimizer)
        ef.nn.utils.clip_grad_norm_(job.model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    return step, 1  # as in PyTorch, to learn whether to skip the update


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_step_waits_as_often_as_pytorchs(counts, workload, precision):
    step, expected = step_of(workload, precision)
    launches, waits = cost(step)
    assert waits == expected and 0 < launches <= STEPS[workload][PRECISIONS.index(precision)]


def _ones(*shape, dtype=ef.float32):
    return ef.ones(shape, dtype=dtype, device="cuda", requires_grad=dtype.is_floating_point)


def _both_ways(function, *inputs):
    seed = ef.ones_like(function(*inputs))
    return lambda: ef.autograd.grad(function(*inputs), inputs[0], seed)


def _with_gradients(dtype):
    params = [_ones(size, dtype=dtype) for size in range(1, 63)]  # as many as ResNet-18 has
    for each in params:
        each.grad = ef.ones_like(each)
    return params


def _clipping():
    params = _with_gradients(ef.float32)
    return lambda: ef.nn.utils.clip_grad_norm_(params, 1.0)


def _labels(*shape):
    return _ones(*shape, dtype=ef.int64)


def _log_prob(logits, labels):
    return ef.distributions.Categorical(logits=logits, validate_args=False).log_prob(labels)


# What gives a call, and its most launches. All but the first two include the gradient.
CALLS = {
    "clip_grad_norm_": (_clipping, 14),
    "bfloat16 AdamW": (lambda: ef.optim.AdamW(_with_gradients(ef.bfloat16)).step, 4),
    "batch norm": (lambda: _both_ways(ef.nn.BatchNorm2d(4).cuda(), _ones(2, 4, 5, 5)), 8),
    "bilinear resize": (lambda: _both_ways(ef.nn.Upsample(13, mode="bilinear"), _ones(2, 4, 5, 5)), 2),
    "nll_loss": (lambda: _both_ways(F.nll_loss, _ones(4, 5), _labels(4)), 7),
    "N-d cross_entropy": (lambda: _both_ways(F.cross_entropy, _ones(4, 5, 3, 3), _labels(4, 3, 3)), 10),
    "binary_cross_entropy": (lambda: _both_ways(F.binary_cross_entropy, _ones(4), _ones(4).detach()), 11),
    "gather": (lambda: _both_ways(lambda x, at: x.gather(1, at), _ones(4, 5), _labels(4, 2)), 5),
    "x[index]": (lambda: _both_ways(lambda x, at: x[at], _ones(4, 5), _labels(3)), 5),
    "index_add": (lambda: _both_ways(lambda x, at: x.index_add(0, at, x), _ones(4, 5), _labels(4)), 6),
    "max": (lambda: _both_ways(lambda x: x.max(1).values, _ones(4, 5)), 12),
    "topk": (lambda: _both_ways(lambda x: x.topk(2).values, _ones(4, 5)), 14),
    "log_prob": (lambda: _both_ways(_log_prob, _ones(4, 5), _labels(4)), 8),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_does_not_wait(counts, name):
    make, most = CALLS[name]
    launches, waits = cost(make())
    assert (waits, counts["bytes read"]) == (0, 0) and 0 < launches <= most


def test_the_stub_sees_a_wait(counts):
    x = _ones(5)
    assert cost(x.tolist) == (0, 1) and counts["bytes read"] == 20
    assert cost(lambda: x[x > 0])[1] > 0  # inside CuPy


@pytest.mark.parametrize("length", [1024, 4096])
def test_the_memory_of_attention_grows_with_its_operands(counts, length):
    query = _ones(1, 8, length, 64, dtype=ef.float16)
    ef.cuda.reset_peak_memory_stats()
    before = ef.cuda.memory_allocated()
    F.scaled_dot_product_attention(query, query, query, is_causal=True).backward(query.detach())
    assert ef.cuda.max_memory_allocated() - before < 40 * query.nbytes


def test_a_step_of_hugging_faces_models():
    status, output = run(sys.executable, "-m", "tests.cuda.hugging_face", *MODELS, timeout=600)
    assert status == 0, output
    for name, (launches, waits) in json.loads(output.splitlines()[-1]).items():
        assert waits == MODELS[name][1] and 0 < launches <= MODELS[name][0], output
