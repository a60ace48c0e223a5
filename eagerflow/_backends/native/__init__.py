"""Kernels of our own, built from kernels/ and called through ctypes."""
