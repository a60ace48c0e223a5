"""Questions to a GPU and its pool: beside PyTorch's answers where there is none, and on the double."""

import platform
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import eagerflow as ef
from eagerflow._backends.cuda import runtime
from tests.cuda.memory import heap

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


@pytest.mark.skipif(
    ef.cuda.is_available() or torch.version.cuda is not None, reason="it compares with PyTorch's CPU build"
)
def test_answers_with_no_gpu():
    def answers(T):
        cuda, switches, x = T.cuda, T.backends.cuda, T.ones(1, 1, 2, 8)
        with cuda.device_of(x), cuda.StreamContext(None), switches.sdp_kernel(enable_cudnn=False):
            inside = switches.cudnn_sdp_enabled()
        with pytest.raises(AssertionError):
            cuda.init()
        call = switches.SDPAParams(x, x, x, None, 0.0, False, False)
        return [
            cuda.has_half, cuda.has_magma, cuda.get_arch_list(), cuda.get_gencode_flags(),
            cuda.memory_cached(),
            cuda.max_memory_cached(), cuda.is_tf32_supported(), cuda.memory_stats_as_nested_dict(), inside,
            switches.cudnn_sdp_enabled(), switches.fp16_bf16_reduction_math_sdp_allowed(),
            switches.is_flash_attention_available(), switches.is_ck_sdpa_available(),
            switches.can_use_flash_attention(call), switches.can_use_efficient_attention(call),
            switches.can_use_cudnn_attention(call), switches.preferred_blas_library().name,
            switches.preferred_linalg_library().name,
        ]  # fmt: skip

    assert answers(ef) == answers(torch)
    assert "not available" in ef.cuda.list_gpu_processes() and not ef.cuda.is_current_stream_capturing()
    with pytest.raises(RuntimeError, match="has only"):
        ef.backends.cuda.preferred_linalg_library("magma")


@pytest.mark.parametrize(
    ("release", "expected"), [("", False), ("13", False), ("13.2", True), ("14.0.1", True)]
)
def test_the_version_of_macos(monkeypatch, release, expected):
    monkeypatch.setattr(platform, "mac_ver", lambda: (release, None, ""))
    assert ef.backends.mps.is_macos13_or_newer(2) is expected


def test_the_pool_is_lent_and_limited(double, monkeypatch):
    monkeypatch.setattr(heap, "allowed", 0)
    cuda = ef.cuda
    cuda.init()
    before, address = cuda.memory_allocated(), cuda.caching_allocator_alloc(1 << 20, stream=7)
    assert cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"] == before + (1 << 20)
    assert f"{cuda.memory_cached() / 2**20:.1f} MiB" in cuda.memory_summary()
    cuda.caching_allocator_delete(address)
    assert cuda.memory_allocated() == before and cuda.get_per_process_memory_fraction() == 1
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        cuda.caching_allocator_delete(address)
    cuda.set_per_process_memory_fraction(2.0**-7)
    with pytest.raises(ef.OutOfMemoryError):
        ef.empty(1 << 23, device="cuda")
    assert cuda.get_per_process_memory_fraction() == 2.0**-7


def test_facts_and_streams_of_the_device(double):
    cuda, x = ef.cuda, ef.ones(3).cuda()
    assert cuda.is_tf32_supported() and not cuda.can_device_access_peer(0, 0) and cuda.current_blas_handle()
    assert cuda.get_gencode_flags() == "-gencode compute=compute_80,code=sm_80"
    assert x.dtype in ef.accelerator.get_device_capability()["supported_dtypes"]
    with cuda.device_of(x), cuda.stream(cuda.get_stream_from_external(1234)):
        x.sin()
        assert not cuda.is_current_stream_capturing()
    assert double.log[-1][1].ptr == 1234 and cuda.current_stream() == cuda.default_stream()


def test_marks_plans_and_allocators_reach_cupy(double):
    cupy, told = runtime.cupy(), mock.MagicMock()
    vars(cupy).update(fft=told, get_default_pinned_memory_pool=lambda: told)
    vars(cupy.cuda).update(nvtx=told, set_allocator=told.set_allocator)
    with ef.cuda.nvtx.range("step {}", 1):
        ef.cuda.caching_allocator_enable(False)
        ef.accelerator.empty_host_cache()
    ef.backends.cuda.cufft_plan_cache[0].max_size = 4
    call = mock.call
    x = ef.ones(2)
    with ef.autograd.profiler.emit_nvtx(record_shapes=True):
        x.sin()
    assert told.mock_calls == [
        call.RangePush("step 1"), call.set_allocator(None), call.free_all_blocks(), call.RangePop(),
        *call.config.get_plan_cache().set_size(4).call_list(),
        call.RangePush("sin, sizes = [[2]]"), call.RangePop(),
    ]  # fmt: skip


def test_sensors_read_as_pytorchs(double, monkeypatch):
    nvml = SimpleNamespace(
        NVML_TEMPERATURE_GPU=0,
        NVML_CLOCK_SM=1,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByPciBusId={"0000:07:00.0": "card"}.get,
        nvmlDeviceGetUtilizationRates={"card": SimpleNamespace(gpu=70, memory=20)}.get,
        nvmlDeviceGetMemoryInfo={"card": SimpleNamespace(used=123)}.get,
        nvmlDeviceGetPowerUsage={"card": 250_000}.get,
        nvmlDeviceGetTemperature=lambda card, sensor: 60 + sensor,
        nvmlDeviceGetClockInfo=lambda card, clock: 1400 + clock,
        nvmlDeviceGetComputeRunningProcesses=lambda card: [SimpleNamespace(pid=5, usedGpuMemory=3 << 20)],
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    for name, value in ("pynvml", nvml), ("_get_pynvml_handler", lambda device=None: "card"):
        monkeypatch.setattr(torch.cuda, name, value, raising=False)
    monkeypatch.setattr(torch.cuda, "_get_nvml_device_index", lambda device: 0)
    nvml.nvmlDeviceGetHandleByIndex = {0: "card"}.get
    for name in (
        "utilization",
        "memory_usage",
        "device_memory_used",
        "temperature",
        "power_draw",
        "clock_rate",
    ):
        assert getattr(ef.cuda, name)(0) == getattr(torch.cuda, name)(0)
    assert ef.cuda.list_gpu_processes().split() == "GPU:0 process 5 uses 3.000 MB GPU memory".split()  # noqa: SIM905
