"""Collectives that autograd sees."""

from eagerflow.distributed.nn import functional as functional
from eagerflow.distributed.nn.functional import *
from eagerflow.distributed.nn.functional import __all__ as __all__
