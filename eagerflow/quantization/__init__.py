"""Turn a trained model into one with 8-bit or 4-bit weights, or one that infers with int8 products."""

from eagerflow.quantization._convert import quantize_dynamic, quantize_static
from eagerflow.quantization._fuse import fuse_modules
from eagerflow.quantization._grouped import GroupedEmbedding, GroupedLinear
from eagerflow.quantization._layers import QuantizedConv, QuantizedLinear
from eagerflow.quantization._stubs import DeQuantStub, QuantStub
from eagerflow.quantization._weights import dequantize_weights, load_quantized, quantize_weights

__all__ = [
    "DeQuantStub", "GroupedEmbedding", "GroupedLinear", "QuantStub", "QuantizedConv", "QuantizedLinear",
    "dequantize_weights", "fuse_modules", "load_quantized", "quantize_dynamic", "quantize_static",
    "quantize_weights",
]  # fmt: skip
