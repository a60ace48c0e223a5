"""NumPy kernels for every op: the fallback, and the tests' oracle."""

from eagerflow._backends.reference import conv as conv
from eagerflow._backends.reference import ctc as ctc
from eagerflow._backends.reference import dropout as dropout
from eagerflow._backends.reference import elementwise as elementwise
from eagerflow._backends.reference import embedding as embedding
from eagerflow._backends.reference import fingerprint as fingerprint
from eagerflow._backends.reference import fourier as fourier
from eagerflow._backends.reference import grouped as grouped
from eagerflow._backends.reference import index as index
from eagerflow._backends.reference import linalg as linalg
from eagerflow._backends.reference import loss as loss
from eagerflow._backends.reference import matmul as matmul
from eagerflow._backends.reference import normalization as normalization
from eagerflow._backends.reference import patterns as patterns
from eagerflow._backends.reference import pooling as pooling
from eagerflow._backends.reference import quantized as quantized
from eagerflow._backends.reference import random as random
from eagerflow._backends.reference import reduce as reduce
from eagerflow._backends.reference import regions as regions
from eagerflow._backends.reference import remap as remap
from eagerflow._backends.reference import resample as resample
from eagerflow._backends.reference import sampling as sampling
from eagerflow._backends.reference import softmax as softmax
