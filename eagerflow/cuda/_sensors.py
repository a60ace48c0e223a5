"""What `nvidia-smi` shows, from NVIDIA's management library."""

from __future__ import annotations

import importlib
from typing import Any

from eagerflow._backends.cuda import runtime
from eagerflow.cuda._streams import _cuda_device


def _ask(question: str, device: Any, *arguments: Any) -> Any:
    """The device is found by its bus, since NVML numbers those that CUDA_VISIBLE_DEVICES hides too."""
    bus = runtime.cupy().cuda.Device(_cuda_device(device).index).pci_bus_id
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError as error:
        raise ModuleNotFoundError("a GPU's sensors need pynvml; run `pip install nvidia-ml-py`") from error
    nvml.nvmlInit()
    handle = nvml.nvmlDeviceGetHandleByPciBusId(bus)
    return getattr(nvml, f"nvmlDeviceGet{question}")(handle, *(getattr(nvml, each) for each in arguments))


def utilization(device: Any = None) -> int:
    """The percentage of the last sample period in which a kernel ran."""
    return int(_ask("UtilizationRates", device).gpu)


def memory_usage(device: Any = None) -> int:
    """The percentage of the last sample period in which memory was read or written."""
    return int(_ask("UtilizationRates", device).memory)


def device_memory_used(device: Any = None) -> int:
    """The bytes that all processes use."""
    return int(_ask("MemoryInfo", device).used)


def temperature(device: Any = None) -> int:
    """In degrees Celsius."""
    return int(_ask("Temperature", device, "NVML_TEMPERATURE_GPU"))


def power_draw(device: Any = None) -> int:
    """In milliwatts."""
    return int(_ask("PowerUsage", device))


def clock_rate(device: Any = None) -> int:
    """That of the multiprocessors, in MHz."""
    return int(_ask("ClockInfo", device, "NVML_CLOCK_SM"))


def list_gpu_processes(device: Any = None) -> str:
    """A line for each process that computes on the device, with its memory; or why that is unknown."""
    try:
        found = _ask("ComputeRunningProcesses", device)
    except (ModuleNotFoundError, runtime.NoDeviceError) as error:
        return str(error)
    lines = [
        f"process {each.pid:>10d} uses {(each.usedGpuMemory or 0) / 2**20:>12.3f} MB GPU memory"
        for each in found
    ]
    return "\n".join([f"GPU:{_cuda_device(device).index}", *(lines or ["no processes are running"])])
