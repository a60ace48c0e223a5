"""The op table, the in-place state machine and the workloads, on "cuda"."""

import functools

import measure
import numpy as np
import pytest
from workloads import WORKLOADS

import eagerflow as ef
from eagerflow._ops.create.cuda_arrays import export_device_array
from tests.core import test_inplace_machine as machine
from tests.cuda.conftest import thorough
from tests.cuda.rows import OnCuda, calls_of
from tests.ops import test_op_table as table

pytestmark = [thorough, pytest.mark.filterwarnings("ignore:.*runs on the host")]


@pytest.fixture
def library(cuda, monkeypatch):
    monkeypatch.setattr(ef.Tensor, "numpy", functools.partialmethod(ef.Tensor.numpy, force=True))
    with ef.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield OnCuda()


@table.every_row
def test_op_table(library, row):
    for arguments, variant in calls_of(row):
        found, expected = (table.run(each, row, *arguments, **variant) for each in (library, ef))
        table.compare(found, expected, row.tolerance, f"{arguments[1]} {variant}")


@pytest.mark.parametrize("seed", range(30))
def test_inplace_machine(library, monkeypatch, seed):
    def export(self):
        tensor, twin = self.pick(writable=True)
        self.exports.append((export_device_array(tensor.detach(), "export"), twin))

    monkeypatch.setattr(machine, "ef", library)
    monkeypatch.setattr(machine.Machine, "export", export)
    machine.test_values_and_gradients_are_numpys(seed, seed % 2 == 0)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_step_of_each_workload(library, workload):
    def losses(device):
        ef.manual_seed(0)
        job = WORKLOADS[workload](ef)
        job.batch = tuple(each[:2] if each.ndim > 1 or len(job.batch) > 1 else each for each in job.batch)
        step = measure.make_step(ef, measure.moved(job, device))
        return [step().item() for _ in range(2)]

    np.testing.assert_allclose(losses("cuda"), losses("cpu"), rtol=5e-3)


def _scaled_step(device):
    model, scaler = ef.nn.Linear(4, 4).to(device), ef.amp.GradScaler(device, init_scale=8)
    optimizer = ef.optim.Adam(model.parameters())
    with ef.autocast(device, ef.float16):
        loss = ef.nn.functional.mse_loss(model(ef.randn(3, 4, device=device)), ef.ones(3, 4, device=device))
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    ef.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    scaler.step(optimizer)
    scaler.update()
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    return model.weight


def _checkpointed(device):
    layer = ef.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).to(device)
    x = ef.randn(2, 3, 8, device=device, requires_grad=True)
    mask = ef.nn.Transformer.generate_square_subsequent_mask(3, device=device)
    ef.utils.checkpoint.checkpoint(layer, x, mask, use_reentrant=False)[..., 0].sum().backward()
    return x.grad


def _coalesced(device):
    first, second = ef.randn(2, 3, device=device), ef.randn(4, device=device)
    ef.coalesce([first, second]).mul_(2)
    return second


def _sampled(device):
    logits = ef.randn(2, 5, device=device)
    normal = ef.distributions.Normal(logits, 1.0)
    return normal.log_prob(normal.rsample()) + ef.nn.functional.one_hot(
        logits.softmax(1).multinomial(1)[:, 0], 5
    )


def _made_on_the_device(device):
    return ef.nn.LSTM(3, 4, device=device)(ef.randn(5, 2, 3, device=device))[0]


@pytest.mark.parametrize("program", [_scaled_step, _checkpointed, _coalesced, _sampled, _made_on_the_device])
def test_programs(library, program):
    def run(device):
        ef.manual_seed(0)
        return program(device)

    ef.testing.assert_close(run("cuda"), run("cpu").cuda(), rtol=2e-3, atol=2e-3)
