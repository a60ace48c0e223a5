"""Switches and information for the libraries that run the kernels."""

from eagerflow.backends import onednn

__all__ = ["onednn"]
