"""The device layer: placement, copies, errors, streams and a training step."""

import copy
import io
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.testing import assert_close
from tests.cuda import arrays
from tests.cuda.memory import Violation, heap, view


def test_importing_eagerflow_imports_no_cupy():
    program = "import sys, eagerflow.cuda; sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_training_step_gives_the_cpus_numbers(cuda):
    def train(device):
        ef.manual_seed(0)
        layers = nn.Embedding(9, 40), nn.LayerNorm(40), nn.Linear(40, 12), nn.GELU(), nn.Dropout(0.2)
        model = nn.Sequential(*layers).to(device)
        optimizer = ef.optim.AdamW(model.parameters(), 0.01)
        ids, labels = ef.randint(9, (6,)).to(device), ef.randint(12, (6,)).to(device)
        for _ in range(2):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(ids), labels)
            loss.backward()
            optimizer.step()
        return [loss, *model.parameters()]

    with ef.profiler.profile() as profile:
        results = train("cuda")
    assert all(each.is_cuda for each in results)
    assert_close([each.cpu() for each in results], train("cpu"), rtol=1e-4, atol=1e-4)
    fused = {event.name for event in profile.events() if event.backend == "nvrtc"}
    assert fused >= {"embedding", "layer_norm_backward", "gelu", "dropout", "cross_entropy", "adam_update"}


def test_placement_and_copies(cuda):
    host = ef.arange(6.0).view(2, 3)
    x = host.T.cuda()
    assert (x.device, x.stride(), x.type()) == (ef.device("cuda", 0), (1, 3), "torch.cuda.FloatTensor")
    assert x.cuda() is x and x.tolist() == host.T.tolist() and x[1, 1].item() == 4
    assert repr(x[0, 0]) == "tensor(0., device='cuda:0')"
    made = x.new_ones(2), x.new_tensor([1]), ef.zeros_like(x), ef.arange(2, device="cuda"), host.type_as(x)
    assert all(each.is_cuda for each in made) and ef.ones_like(x, device="cpu").is_cpu
    target = ef.zeros(3, 4, dtype=ef.float64)
    target[:, ::2] = x
    x[0] = ef.tensor(7)
    assert target[:, ::2].tolist() == host.T.tolist() and x[0].tolist() == [7, 7]
    assert ef.empty(0, 2).cuda().cpu().shape == (0, 2)
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        x.numpy()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        host.to("cuda:99")


@pytest.mark.parametrize("dtype", [ef.float8_e4m3fn, ef.float8_e8m0fnu, ef.uint16, ef.uint64], ids=str)
def test_the_storage_dtypes(cuda, dtype):
    def program(device):
        x = ef.tensor([[0.3, 2, 500], [7, 96, 1]], device=device).to(dtype)
        x[0, 1] = 4
        joined = ef.cat([x.T[[2, 0]], ef.full((1, 2), 8, dtype=dtype, device=device)])
        return joined, joined * joined, ef.where(x == 4, x, 2), x.double(), x.bfloat16(), x.long().to(dtype)

    assert_close([each.cpu() for each in program("cuda")], program("cpu"))
    if dtype.is_floating_point:
        x = ef.ones(2, dtype=dtype).cuda()
        assert x._ef_memory.contents[0].dtype == np.uint8  # CuPy has no float8
        with pytest.raises(NotImplementedError, match="convert with"):
            x + x
        with pytest.raises(TypeError, match="no name"):
            ef.as_tensor(x.__cuda_array_interface__)


def test_as_the_default_device(cuda):
    def program():
        ef.manual_seed(0)
        rows = ef.utils.data.TensorDataset(ef.arange(12.0).view(4, 3))
        (batch,) = next(iter(ef.utils.data.DataLoader(rows, 2, shuffle=True)))
        return nn.Linear(3, 2)(batch + ef.randn(3) + ef.tensor([1, 2, 3]) + ef.hann_window(3))

    with ef.device("cuda"):
        result = program()
        assert ef.get_default_device() == result.device == ef.device("cuda", 0)
        assert ef.from_numpy(np.ones(1)).is_cpu and ef.get_rng_state().is_cpu
    assert_close(result.cpu(), program(), rtol=1e-4, atol=1e-4)
    assert nn.Linear(2, 2).cuda().to("meta").to_empty(device="cuda").weight.is_cuda
    with pytest.raises(NotImplementedError, match="meta"):
        result.to("meta").cuda()


def test_two_devices_raise_but_scalars_and_indices_travel(cuda):
    x, scale = ef.ones(2, device="cuda"), ef.tensor(3.0, requires_grad=True)
    for mixed in (lambda: x + ef.ones(2), lambda: ef.cat([ef.ones(2), x]), lambda: ef.tensor(1.0).add_(x[0])):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    leaf = ef.ones(2, requires_grad=True)
    (scale * leaf.cuda())[ef.tensor([0, 0, 1])].sum().backward()
    assert (scale.grad.is_cpu, scale.grad.item(), leaf.grad.is_cpu, leaf.grad.tolist()) == (
        True,
        3,
        True,
        [6, 3],
    )


def test_writes_keep_saved_values_and_mind_overlap(cuda):
    leaf = ef.tensor([1.0, 2.0, 3.0], device="cuda", requires_grad=True)
    x = leaf * 1
    square = x * x
    x[1:] = x[:-1]
    (square + x).sum().backward()
    assert (x.tolist(), leaf.grad.tolist()) == ([1, 1, 2], [4, 5, 6])


def test_saving_and_copying(cuda):
    x, file = ef.arange(6.0).cuda().view(2, 3), io.BytesIO()
    ef.save({"x": x, "row": x[1]}, file)
    file.seek(0)
    loaded = ef.load(file, map_location="cuda")
    assert loaded["row"].data_ptr() == loaded["x"].data_ptr() + 12
    for each in (loaded["x"], copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert each.is_cuda and each.tolist() == x.tolist()


def test_the_long_tail_stays_on_the_device_or_says_so(cuda):
    x = ef.tensor([3.0, 1.0, 2.0], device="cuda")
    with ef.profiler.profile() as profile:
        total = x.cumsum(0)
    assert [event.backend for event in profile.events()] == ["cuda"] and total.tolist() == [3, 4, 6]
    with pytest.warns(UserWarning, match="bessel_j0: .* on the host"):
        assert_close(ef.special.bessel_j0(x), ef.special.bessel_j0(x.cpu()).cuda())
    assert x.unique().is_cuda
    with pytest.warns(UserWarning, match="on the host"):
        assert x.unique(dim=0).is_cuda


@pytest.mark.parametrize("dtype", [ef.float16, ef.float32, ef.float64, ef.int64])
def test_sums_at_an_index_round_once_in_arrays_of_fixed_shapes(cuda, dtype, monkeypatch):
    monkeypatch.delattr(np, "unique")  # its result's shape makes the host wait
    rows, columns = ef.tensor([[0], [-1]]), ef.tensor([2] * 3000 + [0])
    target = ef.ones(2, 3, 2, dtype=dtype, device="cuda")
    target.index_put_((rows.cuda(), columns.cuda()), target.new_tensor([1, 2]), accumulate=True)
    assert ef.equal(target.cpu(), ef.tensor([[[2, 3], [1, 1], [3001, 6001]]] * 2, dtype=dtype))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, at: nn.functional.embedding(at, x),
        lambda x, at: nn.functional.nll_loss(x, at),
        lambda x, at: x[at],
        lambda x, at: x.index_put_((at,), x.new_zeros(())),
        lambda x, at: x.gather(0, at[None]),
        lambda x, at: x.index_add_(0, at, x * 0),
    ],
)
def test_a_bad_index_is_raised_at_the_next_wait(cuda, use):
    x = ef.ones(2, 2).cuda()
    result = use(x, ef.tensor([5, 5]).cuda())
    with pytest.raises((IndexError, RuntimeError), match=" 5 "):
        result.cpu()
    assert x.tolist() == [[1, 1], [1, 1]]


def test_a_fault_in_a_kernel_is_not_called_a_missing_op(cuda, monkeypatch):
    monkeypatch.setattr(np, "cumsum", None)
    with pytest.raises(TypeError, match="not callable"):
        ef.ones(3).cuda().cumsum(0)


def test_work_goes_on_after_running_out_of_memory(cuda):
    ef.cuda.reset_peak_memory_stats()
    before = ef.cuda.memory_allocated()
    with pytest.raises(ef.cuda.OutOfMemoryError, match="out of memory"):
        ef.empty(2**40, device="cuda")
    assert ef.ones(1024, device="cuda")[5].item() == 1
    assert ef.cuda.max_memory_allocated() >= before + 4096 > ef.cuda.memory_allocated()


def test_streams_events_and_pinned_memory(cuda):
    stream, start, end = ef.cuda.Stream(), ef.cuda.Event(True), ef.cuda.Event(True)
    pinned = ef.ones(3, pin_memory=True)
    assert pinned[1:].is_pinned() and not ef.ones(3).is_pinned()
    assert next(iter(ef.utils.data.DataLoader([{"x": 1}], pin_memory=True)))["x"].is_pinned()
    with ef.cuda.stream(stream):
        assert ef.cuda.current_stream() == stream
        start.record()
        x = pinned.cuda(non_blocking=True) * 2
        end.record()
    assert ef.cuda.current_stream() == ef.cuda.default_stream()
    ef.cuda.current_stream().wait_stream(stream)
    x.record_stream(ef.cuda.current_stream())
    assert x.tolist() == [2, 2, 2] and start.elapsed_time(end) >= 0


def test_only_blocking_copies_wait(double):
    pinned = ef.ones(3).pin_memory()
    pinned.copy_(pinned.cuda(non_blocking=True) * ef.ones(3).cuda(), non_blocking=True)
    assert "wait" not in double.log
    pinned.cuda().cpu()
    assert double.log.count("wait") == 2


def test_cuda_array_interface_shares_memory(cuda):
    x = ef.zeros(2, 3, device="cuda")
    foreign = type("Foreign", (), {"__cuda_array_interface__": x.T.__cuda_array_interface__})()
    ef.as_tensor(foreign)[2, 0] = 5
    assert x[0, 2].item() == 5 and not hasattr(ef.ones(1), "__cuda_array_interface__")


def test_autocast_is_per_device(cuda):
    x = ef.ones(2, 2)
    with ef.autocast("cuda"), ef.autocast("cpu", enabled=False):
        assert ((x @ x).dtype, (x.cuda() @ x.cuda()).dtype) == (ef.float32, ef.float16)
    assert ef.amp.GradScaler("cuda").is_enabled()


def test_the_double_is_strict(double):
    x = ef.empty(4, device="cuda")
    address = x.data_ptr()
    with pytest.raises(TypeError):
        np.asarray(x._ef_memory.contents[0])
    with pytest.raises(Violation):
        view(address, (5,), np.float32)
    del x
    with pytest.raises(Violation):
        heap.find(address)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.add.at(x, (slice(None), x[0].astype(int)), 1),
        lambda x: np.add.at(x.astype(np.int8), x[0].astype(int), 1),
        lambda x: np.maximum.accumulate(x),
        lambda x: np.fft.fft(x, out=x.astype(complex)),
        lambda x: x.max(initial=0),
        lambda x: x + np.ones(2),
    ],
)
def test_the_double_refuses_what_cupy_refuses(double, call):
    array = ef.ones(2, 2, device="cuda")._ef_memory.contents[0]
    for each in (array, *([arrays.witness.ones((2, 2), "f")] if arrays.witness else [])):
        with mock.patch.object(arrays, "witness", None), pytest.raises((TypeError, NotImplementedError)):
            call(each)
    call(np.ones((2, 2), "f"))
