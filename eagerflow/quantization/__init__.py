"""Turn a trained float32 model into one that infers with int8 products."""

from eagerflow.quantization._convert import quantize_dynamic, quantize_static
from eagerflow.quantization._layers import QuantizedConv, QuantizedLinear

__all__ = ["QuantizedConv", "QuantizedLinear", "quantize_dynamic", "quantize_static"]
