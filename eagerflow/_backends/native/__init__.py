"""Kernels of our own, built from kernels/ and called through ctypes."""

from eagerflow._backends.native import elementwise as elementwise
from eagerflow._backends.native import optimizer as optimizer
from eagerflow._backends.native import random as random
from eagerflow._backends.native import reduce as reduce
