"""Switches for CUDA kernels. They concern CUDA devices alone, so on a CPU they are only remembered."""

import enum
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from eagerflow._absent import is_built as is_ck_sdpa_available
from eagerflow._absent import is_built as is_flash_attention_available
from eagerflow._backends.cuda import runtime
from eagerflow._core.switches import switch, switches
from eagerflow._core.values.device import device as Device

__all__ = [
    "SDPAParams", "allow_fp16_bf16_reduction_math_sdp", "can_use_cudnn_attention",
    "can_use_efficient_attention", "can_use_flash_attention", "cuFFTPlanCache", "cuFFTPlanCacheManager",
    "cudnn_sdp_enabled", "cufft_plan_cache", "enable_cudnn_sdp", "enable_flash_sdp", "enable_math_sdp",
    "enable_mem_efficient_sdp", "flash_sdp_enabled", "fp16_bf16_reduction_math_sdp_allowed", "is_built",
    "is_ck_sdpa_available", "is_flash_attention_available", "math_sdp_enabled", "matmul",
    "mem_efficient_sdp_enabled", "preferred_blas_library", "preferred_linalg_library", "sdp_kernel",
]  # fmt: skip


class _Matmul:
    """Switches for cuBLAS. The two for TF32 are other names for `set_float32_matmul_precision`."""

    __slots__ = ()
    allow_fp16_reduced_precision_reduction = switch("float16_reduction")
    allow_bf16_reduced_precision_reduction = switch("bfloat16_reduction")

    @property
    def allow_tf32(self) -> bool:
        return switches.matmul_precision != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        switches.matmul_precision = "high" if allowed else "highest"

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("none", "ieee", "tf32"):
            raise RuntimeError(f"fp32_precision: expected 'none', 'ieee' or 'tf32', got {precision!r}")
        self.allow_tf32 = precision == "tf32"


matmul = _Matmul()


def is_built() -> bool:
    """Whether eagerflow has a CUDA backend: True, though it needs CuPy and a GPU to run."""
    return True


def _attention_switch(allowed: bool = True) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    def enable(enabled: bool) -> None:
        """Allow or forbid this way of computing attention on CUDA devices."""
        nonlocal allowed
        allowed = enabled

    return enable, lambda: allowed


enable_flash_sdp, flash_sdp_enabled = _attention_switch()
enable_math_sdp, math_sdp_enabled = _attention_switch()
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _attention_switch()
enable_cudnn_sdp, cudnn_sdp_enabled = _attention_switch()
allow_fp16_bf16_reduction_math_sdp, fp16_bf16_reduction_math_sdp_allowed = _attention_switch(False)


@contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Iterator[None]:
    """Set the four attention switches for a block."""

    def switch(flash: bool, math: bool, mem_efficient: bool, cudnn: bool) -> None:
        enable_flash_sdp(flash)
        enable_math_sdp(math)
        enable_mem_efficient_sdp(mem_efficient)
        enable_cudnn_sdp(cudnn)

    before = flash_sdp_enabled(), math_sdp_enabled(), mem_efficient_sdp_enabled(), cudnn_sdp_enabled()
    switch(enable_flash, enable_math, enable_mem_efficient, enable_cudnn)
    try:
        yield
    finally:
        switch(*before)


class SDPAParams(NamedTuple):
    """A call of `scaled_dot_product_attention`, to ask about."""

    query: Any
    key: Any
    value: Any
    attn_mask: Any
    dropout: float
    is_causal: bool
    enable_gqa: bool = False


def can_use_flash_attention(params: SDPAParams, debug: bool = False) -> bool:
    """False: attention has a kernel of eagerflow's own, and none of PyTorch's. `debug` warns of that."""
    if not isinstance(params, SDPAParams):
        raise TypeError(f"expected SDPAParams, got {type(params).__name__}")
    if debug:
        warnings.warn("eagerflow computes attention with its own kernel, and has no other", stacklevel=2)
    return False


can_use_cudnn_attention = can_use_efficient_attention = can_use_flash_attention


class _BlasBackend(enum.Enum):
    Default, Cublas = range(2)


class _LinalgBackend(enum.Enum):
    Default, Cusolver = range(2)


_preferred: dict[type, Any] = {_BlasBackend: _BlasBackend.Cublas, _LinalgBackend: _LinalgBackend.Default}


def _prefer(name: str, kind: Any, backend: Any) -> Any:
    if backend is not None:
        known = {each.name.lower(): each for each in kind}
        if (wanted := str(getattr(backend, "name", backend)).lower()) not in known:
            raise RuntimeError(f"{name}: eagerflow has only {list(known)}, got {backend!r}")
        _preferred[kind] = known[wanted]
    return _preferred[kind]


def preferred_blas_library(backend: Any = None) -> Any:
    """Give, or choose, the library for products. It is cuBLAS, and asking for another raises."""
    return _prefer("preferred_blas_library", _BlasBackend, backend)


def preferred_linalg_library(backend: Any = None) -> Any:
    """Give, or choose, the library for factorizations. It is cuSOLVER, and asking for another raises."""
    return _prefer("preferred_linalg_library", _LinalgBackend, backend)


class cuFFTPlanCache:
    """The plans of Fourier transforms that CuPy keeps for a device and this thread."""

    def __init__(self, device_index: Any) -> None:
        self.device_index = device_index

    def _cache(self) -> Any:
        with runtime.cupy().cuda.Device(runtime.CUDA.index(self.device_index)):
            return runtime.cupy().fft.config.get_plan_cache()

    @property
    def size(self) -> int:
        """How many it holds."""
        return int(self._cache().get_curr_size())

    @property
    def max_size(self) -> int:
        """How many it may hold."""
        return int(self._cache().get_size())

    @max_size.setter
    def max_size(self, count: int) -> None:
        self._cache().set_size(count)

    def clear(self) -> None:
        """Forget them."""
        self._cache().clear()


class cuFFTPlanCacheManager(cuFFTPlanCache):
    """The current device's cache, which gives another device's when indexed."""

    def __init__(self) -> None:
        super().__init__(None)

    def __getitem__(self, device: Any) -> cuFFTPlanCache:
        return cuFFTPlanCache(runtime.CUDA.index(Device(device).index))


cufft_plan_cache = cuFFTPlanCacheManager()
