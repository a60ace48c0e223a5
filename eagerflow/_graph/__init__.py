"""Kernels that are noted instead of launched, and then fused and run together. See docs/architecture.md."""
