"""float32 kernels on oneDNN, bound through ctypes."""

from eagerflow._backends.onednn import conv as conv
from eagerflow._backends.onednn import elementwise as elementwise
from eagerflow._backends.onednn import matmul as matmul
