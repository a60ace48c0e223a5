"""`set_default_device` and `with device(...)`."""

import contextlib
import io
import pickle
import threading

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow.utils import data
from eagerflow.vision import datasets, transforms

ARRAY = np.ones(2, np.float32)
# Given a library, and a CPU tensor of two elements.
CALLS = [
    "T.empty(2)", "T.zeros(2)", "T.ones(size=(2,))", "T.full((2,), 1)", "T.eye(2)", "T.scalar_tensor(1)",
    "T.empty_strided((2,), (2,))", "T.empty_permuted((2,), (0,))", "T.arange(2)", "T.linspace(0, 1, 2)",
    "T.logspace(0, 1, 2)", "T.tril_indices(2, 2)", "T.triu_indices(2, 2)", "T.rand(2)", "T.randn(2)",
    "T.randint(2, (2,))", "T.randperm(2)", "T.tensor([1])", "T.tensor(ARRAY)", "T.as_tensor(ARRAY)",
    "T.as_tensor(x)", "T.as_tensor([1])", "T.asarray(ARRAY)", "T.asarray(x)", "T.hann_window(4)",
    "T.bartlett_window(4)", "T.blackman_window(4)", "T.hamming_window(4)", "T.kaiser_window(4)",
    "T.signal.windows.cosine(4)", "T.fft.fftfreq(4)", "T.fft.rfftfreq(4)", "T.zeros(2, device=None)",
    "T.nn.Linear(2, 2).bias", "T.nn.Parameter()", "T.nn.Transformer.generate_square_subsequent_mask(2)",
    "T.distributions.Normal(0.0, 1.0, validate_args=False).loc", "T.zeros(2, device='cpu')",
    "T.fft.fftfreq(4, device='cpu')", "T.from_numpy(ARRAY)", "T.from_dlpack(x)", "T.Tensor(2)",
    "T.frombuffer(bytearray(8), dtype=T.int8)", "T.FloatTensor([1])", "T.zeros_like(x)", "T.rand_like(x)",
    "x.new_ones(2)", "x.new_tensor([1])", "T.normal(0, 1, (2,))", "T.get_rng_state()", "x[[0]]",
]  # fmt: skip


def device_of(library, call, default):
    x = library.ones(2)
    with library.device(default):
        return eval(call, {"T": library, "x": x, "ARRAY": ARRAY}).device.type  # noqa: S307


@pytest.mark.parametrize("call", CALLS)
def test_the_functions_that_follow_it_are_pytorchs(call):
    assert device_of(ef, call, "meta") == device_of(torch, call, "meta")


def test_an_out_a_device_by_position_and_fill():
    x = ef.zeros(2)
    with ef.device("meta"):
        assert ef.ones(2, out=x).tolist() == [1, 1] and ef.as_tensor([1], None, "cpu").is_cpu
        assert (
            ef.as_tensor([1], None, None).is_meta
            and ef.fill((2,), [1, 2]).is_meta
            and ef.fill((2,), x).is_cpu
        )


def test_blocks_nest_and_unwind():
    with contextlib.ExitStack() as stack:
        stack.callback(ef.set_default_device, None)
        ef.set_default_device("meta")
        with pytest.raises(KeyError), ef.device("cpu") as entered:
            assert entered == ef.get_default_device() == ef.ones(1).device == ef.device("cpu")
            raise KeyError
        assert ef.get_default_device() == ef.device("meta") and ef.ones(1).is_meta
        with pytest.raises(RuntimeError, match="not available"):
            ef.set_default_device("mps")
        stack.enter_context(ef.device("cpu"))
        assert ef.ones(1).is_cpu
    assert ef.get_default_device() == ef.device("cpu")


def test_each_thread_has_its_own():
    seen = []

    def work():
        seen.append(ef.ones(1).device.type)
        ef.set_default_device("meta")
        seen.append(ef.ones(1).device.type)

    for default in ("meta", "cpu"):
        with ef.device(default):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
            assert ef.ones(1).device.type == default
    assert seen == ["cpu", "meta"] * 2


def test_a_checkpoint_runs_again_under_its_first_default():
    with ef.device("meta"):
        x = ef.ones(2, requires_grad=True)
        y = ef.utils.checkpoint.checkpoint(lambda x: (x * ef.ones(2)).sin(), x)
    y.sum().backward()
    assert x.grad.is_meta


def test_the_librarys_own_tensors_stay_on_the_cpu():
    x, file = ef.rand(6, 3, 8, 8), io.BytesIO()
    ef.save(x, file)
    augment = transforms.Compose([
        transforms.RandomCrop(8, 2, padding_mode="symmetric"), transforms.RandomRotation(30),
        transforms.ColorJitter(0.5, 0.5, 0.5, 0.1), transforms.RandomErasing(1, value="random"),
        transforms.RandomChoice([transforms.RandomHorizontalFlip()]),
        transforms.RandomOrder([transforms.Normalize([0.123], [0.456])]),
    ])  # fmt: skip

    def program():
        ef.manual_seed(0)
        rows, lazy = data.TensorDataset(x), nn.LazyLinear(2, device="cpu")
        mixed = [(1, 2.0, ARRAY, np.int8(3), augment(each)) for each in x]
        packed = nn.utils.rnn.pack_sequence([x[0, 0, :2], x[0, 0]], enforce_sorted=False)
        return [
            *data.DataLoader(data.random_split(rows, [4, 2])[0], 2, shuffle=True),
            *data.DataLoader(mixed, 2, sampler=data.WeightedRandomSampler([1] * 6, 4)),
            *data.DataLoader(mixed, 2, sampler=data.SubsetRandomSampler(range(6)), num_workers=1),
            *data.DataLoader(rows, 2, sampler=data.DistributedSampler(rows, 2, 0)),
            datasets.FakeData(2, (3, 4, 4), transform=transforms.ToTensor())[0],
            nn.utils.rnn.pad_packed_sequence(nn.RNN(8, 2, device="cpu")(packed)[0]),
            nn.init.orthogonal_(x[0].clone()), nn.init.trunc_normal_(x.clone()), lazy(x),
            ef.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(x)),
            ef.distributions.Gamma(x, x).log_prob(x),
        ]  # fmt: skip

    with ef.device("meta"):
        results = program()
    ef.testing.assert_close(results, program(), rtol=0, atol=0)
