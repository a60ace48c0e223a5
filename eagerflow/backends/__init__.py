"""Switches and information for the libraries that run the kernels."""

from eagerflow.backends import cuda, cudnn, mkldnn, mps, onednn, winograd

__all__ = ["cuda", "cudnn", "mkldnn", "mps", "onednn", "winograd"]
