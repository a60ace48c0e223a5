"""What scripts say about hardware is harmless on a CPU."""

import pickle

import numpy as np
import pytest

import eagerflow as ef


def test_a_scripts_preamble_changes_no_number(monkeypatch):
    state = ef.get_rng_state()
    for module in (ef.cuda, ef.mps, ef.xpu, ef.accelerator):
        assert (module.is_available(), module.device_count()) == (False, 0)
        module.empty_cache()
        module.synchronize()
    ef.cuda.manual_seed_all(1)
    monkeypatch.setattr(ef.backends.cuda.matmul, "allow_tf32", True)
    with ef.backends.cudnn.flags(enabled=True, benchmark=True):
        assert ef.backends.cudnn.benchmark
    assert not (ef.backends.cudnn.benchmark or ef.backends.mps.is_available() or ef.cuda.is_bf16_supported())
    with ef.backends.cuda.sdp_kernel(enable_flash=False):
        assert not ef.backends.cuda.flash_sdp_enabled()
    assert ef.backends.cuda.flash_sdp_enabled()
    assert ef.accelerator.current_accelerator() is None
    assert ef.equal(ef.get_rng_state(), state)


@pytest.mark.parametrize(
    "request_",
    [
        lambda: ef.ones(1).cuda(),
        lambda: ef.nn.Linear(1, 1).cuda(0),
        lambda: ef.cuda.FloatTensor(2),
        lambda: ef.ones(1).type("torch.cuda.FloatTensor"),
        lambda: ef.cuda.set_device(0),
        lambda: ef.set_default_device("cuda"),
    ],
)
def test_asking_for_a_device_raises(request_):
    with pytest.raises(RuntimeError, match="'cuda' is not available"):
        request_()


def test_settings_are_checked_and_remembered():
    ef.set_float32_matmul_precision("high")
    ef.use_deterministic_algorithms(True)
    seen = ef.get_float32_matmul_precision(), ef.are_deterministic_algorithms_enabled()
    ef.set_float32_matmul_precision("highest")
    ef.use_deterministic_algorithms(False)
    assert seen == ("high", True)
    with pytest.raises(RuntimeError, match="expected one of"):
        ef.set_float32_matmul_precision("low")


def test_mkldnn_enabled_switches_onednn(monkeypatch):
    monkeypatch.setattr(ef.backends.mkldnn, "enabled", False)
    with ef.profiler.profile() as profile:
        ef.ones(200, 200) @ ef.ones(200, 200)
    assert "onednn" not in {event.backend for event in profile.events()}


def test_placement_keywords():
    x = ef.zeros(2, layout=ef.strided, pin_memory=True)
    for made in (x.pin_memory(), ef.randn_like(x, layout=x.layout), ef.tensor([1], pin_memory=True)):
        assert not (made.is_pinned() or made.is_sparse or made.is_xpu or made.is_mps)
    with pytest.raises(NotImplementedError, match="strided"):
        ef.ones(2, layout=ef.sparse_coo)


def test_tensor_types_and_variable():
    x = ef.FloatTensor(np.arange(3))
    assert isinstance(x, ef.FloatTensor) and isinstance(x, ef.autograd.Variable)
    assert not isinstance(x, (ef.LongTensor, ef.cuda.FloatTensor))
    assert x.type() == "torch.FloatTensor"
    for wanted in (ef.LongTensor, "torch.LongTensor", ef.long):
        assert x.type(wanted).dtype is ef.int64
    assert x.long().type(ef.Tensor).dtype is ef.float32
    with pytest.raises(ValueError, match="invalid type"):
        x.type("float")
    assert pickle.loads(pickle.dumps(ef.FloatTensor)) is ef.FloatTensor
    variable = ef.autograd.Variable(x, requires_grad=True)
    assert (variable.requires_grad, x.requires_grad, variable.data_ptr()) == (True, False, x.data_ptr())


def test_compilers_return_their_argument():
    model = ef.nn.ReLU()
    for compiler in (
        ef.jit.script,
        ef.jit.ignore,
        ef.jit.ignore(),
    ):
        assert compiler(model) is model
    assert not ef.jit.is_scripting()


def test_fork_rng_restores_the_generator():
    with ef.random.fork_rng(devices=[]):
        inside = ef.rand(3)
    assert ef.equal(ef.rand(3), inside)


def test_a_devices_module():
    assert [ef.get_device_module(each) for each in (None, "cuda:1", ef.device("mps"))] == [
        ef.cpu,
        ef.cuda,
        ef.mps,
    ]
    with pytest.raises(RuntimeError, match="'meta' devices have no module"):
        ef.get_device_module("meta")
    with pytest.raises(ValueError, match="expected a CPU device"):
        ef.cpu.set_device("cuda")
    assert ef.accelerator.max_memory_allocated() == 0


def test_the_debug_mode_is_the_deterministic_setting():
    seen = []
    for mode in ("warn", 2, "default"):
        ef.set_deterministic_debug_mode(mode)
        seen.append((ef.get_deterministic_debug_mode(), ef.are_deterministic_algorithms_enabled()))
    assert seen == [(1, True), (2, True), (0, False)]
    with pytest.raises(RuntimeError, match="expected 0, 1, 2"):
        ef.set_deterministic_debug_mode("loud")


def test_fp32_precision_sets_both_libraries():
    seen = []
    for precision in ("tf32", "ieee", "none"):
        ef.backends.fp32_precision = precision
        assert ef.backends.fp32_precision == precision
        seen.append((ef.backends.cuda.matmul.allow_tf32, ef.backends.cudnn.allow_tf32))
    assert seen == [(True, True), (False, False), (False, True)]


def test_clipping_in_two_halves():
    parameters = [ef.zeros(1, requires_grad=True) for _ in range(3)]
    parameters[0].grad, parameters[1].grad = ef.tensor([3.0]), ef.tensor([-4.0])
    total = ef.nn.utils.get_total_norm(each.grad for each in parameters[:2])
    ef.nn.utils.clip_grads_with_norm_(parameters, 1, total)
    assert [total.item(), *(each.grad.item() for each in parameters[:2])] == pytest.approx([5, 0.6, -0.8])
