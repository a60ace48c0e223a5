"""Layers, and the `Module` class that models are built from."""

from eagerflow._ops.nn.classification import LinearCrossEntropyOptions as LinearCrossEntropyOptions
from eagerflow.nn import attention as attention
from eagerflow.nn import functional as functional
from eagerflow.nn import grad as grad
from eagerflow.nn import init as init
from eagerflow.nn import utils as utils
from eagerflow.nn._factory import factory_kwargs as factory_kwargs
from eagerflow.nn._scope import ParameterScope as ParameterScope
from eagerflow.nn.modules import *
from eagerflow.nn.parallel import DataParallel as DataParallel
from eagerflow.nn.parallel._batchnorm import SyncBatchNorm as SyncBatchNorm
from eagerflow.nn.parameter import Buffer as Buffer
from eagerflow.nn.parameter import Parameter as Parameter
from eagerflow.nn.parameter import UninitializedBuffer as UninitializedBuffer
from eagerflow.nn.parameter import UninitializedParameter as UninitializedParameter
