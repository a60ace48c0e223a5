"""float32 kernels on oneDNN, bound through ctypes."""
