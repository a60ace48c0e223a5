"""Random calls on the native and oneDNN backends, held against the reference. See `__main__`."""

import os

# The reference makes many small products, for which BLAS threads only fight with OpenMP's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
