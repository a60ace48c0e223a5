"""Tensors as other libraries, processes and readers see them."""

from eagerflow._interop import dlpack as dlpack
from eagerflow._interop import facts as facts
from eagerflow._interop import pickling as pickling
from eagerflow._interop import printing as printing
from eagerflow._interop import quantized as quantized
from eagerflow._interop import raw_bytes as raw_bytes
from eagerflow._interop import sharing as sharing
from eagerflow._interop import tensor_types as tensor_types
