"""A step of each benchmark workload, on two samples, against the CPU."""

import copy

import pytest
from workloads import WORKLOADS

import eagerflow as ef
from tests.cuda.conftest import thorough

_IMAGES = {"conv2d": "cudnn", "linear": "cublas"}
_BACKENDS = {
    "tiny_ops": {},
    "mlp": {"linear": "cublas", "linear_backward_weight": "cublas"},
    "convnet": {**_IMAGES, "conv2d_backward_weight": "cudnn", "max_pool_backward": "nvrtc"},
    "resnet18_train": {**_IMAGES, "conv2d_backward_input": "cudnn", "batch_norm_backward": "cudnn"},
    "resnet18_infer": {**_IMAGES, "batch_norm": "cudnn", "max_pool2d": "nvrtc"},
    "mobilenet": {**_IMAGES, "adaptive_avg_pool2d_backward": "cudnn"},
    "gpt": {"linear": "cublas", "matmul": "cublas"},
    "lstm": {"rnn_stack": "cudnn", "rnn_stack_backward": "cudnn"},
    "gru": {"rnn_stack": "cudnn", "rnn_stack_backward": "cudnn"},
}


def step(job, samples, device):
    """The loss, the gradients, and the loss after the update."""
    model, batch = copy.deepcopy(job.model).to(device), [each[:samples].to(device) for each in job.batch]
    ef.manual_seed(0)
    if job.optimizer is None:
        with ef.no_grad():
            return [job.loss(model.eval(), *batch).cpu()]
    optimizer = getattr(ef.optim, job.optimizer[0])(model.parameters(), **job.optimizer[1])
    loss = job.loss(model, *batch)
    loss.backward()
    gradients = ef.cat([each.grad.cpu().flatten() for each in model.parameters()])
    optimizer.step()
    with ef.no_grad():
        return [loss.detach().cpu(), gradients, job.loss(model, *batch).cpu()]


@thorough
@pytest.mark.parametrize("name", WORKLOADS)
def test_step(cuda, name):
    ef.manual_seed(0)
    job, samples = WORKLOADS[name](ef), None if name == "tiny_ops" else 2
    with ef.backends.cudnn.flags(enabled=True, allow_tf32=False), ef.profiler.profile() as profile:
        found = step(job, samples, "cuda")
    with ef.backends.winograd.flags(enabled=False):  # a rounding can flip a ReLU, and it has more of them
        expected = step(job, samples, "cpu")
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine - theirs).norm() <= 1e-2 * theirs.norm()
    for op, backend in _BACKENDS[name].items():
        assert {each.backend for each in profile.events() if each.name == op} == {backend}
