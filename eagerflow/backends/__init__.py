"""Switches and information for the libraries that run the kernels."""

import sys
from types import ModuleType

from eagerflow.backends import cpu, cuda, cudnn, mha, mkl, mkldnn, mps, onednn, openmp, opt_einsum, winograd

__all__ = [
    "cpu",
    "cuda",
    "cudnn",
    "fp32_precision",
    "mha",
    "mkl",
    "mkldnn",
    "mps",
    "onednn",
    "openmp",
    "opt_einsum",
    "winograd",
]

fp32_precision: str


class _Switches(ModuleType):
    @property
    def fp32_precision(self) -> str:
        """For both cuBLAS and cuDNN: "tf32" or "ieee", or "none" if they differ, as they do at first."""
        return cuda.matmul.fp32_precision if cuda.matmul.allow_tf32 == cudnn.allow_tf32 else "none"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        cuda.matmul.fp32_precision = precision
        cudnn.allow_tf32 = precision != "ieee"


sys.modules[__name__].__class__ = _Switches
