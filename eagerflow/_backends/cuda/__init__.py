"""The CUDA backend. It is imported when a CUDA device is first named, and imports CuPy later still."""

from eagerflow._backends.cuda import attention as attention
from eagerflow._backends.cuda import cublas as cublas
from eagerflow._backends.cuda import cudnn as cudnn
from eagerflow._backends.cuda import elementwise as elementwise
from eagerflow._backends.cuda import general as general
from eagerflow._backends.cuda import index as index
from eagerflow._backends.cuda import joint as joint
from eagerflow._backends.cuda import nll_loss as nll_loss
from eagerflow._backends.cuda import optimizer as optimizer
from eagerflow._backends.cuda import pooling as pooling
from eagerflow._backends.cuda import random as random
from eagerflow._backends.cuda import reduce as reduce
from eagerflow._backends.cuda import resample as resample
from eagerflow._backends.cuda import rows as rows
from eagerflow._backends.cuda import runtime as runtime
from eagerflow._backends.cuda import statistics as statistics
