"""The same as `eagerflow.quantization`."""

from eagerflow.quantization import QuantizedConv, QuantizedLinear, quantize_dynamic, quantize_static

__all__ = ["QuantizedConv", "QuantizedLinear", "quantize_dynamic", "quantize_static"]
