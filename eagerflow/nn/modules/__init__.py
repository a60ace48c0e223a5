"""The layers. Each file's `__all__` says what it adds to `eagerflow.nn`."""

from typing import TYPE_CHECKING

import eagerflow.nn.modules.utils as _utils
from eagerflow.nn.modules import lazy as lazy
from eagerflow.nn.modules._arithmetic import *
from eagerflow.nn.modules._attention import *
from eagerflow.nn.modules._fill import *
from eagerflow.nn.modules._lazy import *
from eagerflow.nn.modules._rnn_cell import *
from eagerflow.nn.modules._structure import *
from eagerflow.nn.modules.activation import *
from eagerflow.nn.modules.adaptive import *
from eagerflow.nn.modules.batchnorm import *
from eagerflow.nn.modules.channelshuffle import *
from eagerflow.nn.modules.container import *
from eagerflow.nn.modules.conv import *
from eagerflow.nn.modules.distance import *
from eagerflow.nn.modules.dropout import *
from eagerflow.nn.modules.flatten import *
from eagerflow.nn.modules.fold import *
from eagerflow.nn.modules.instancenorm import *
from eagerflow.nn.modules.linear import *
from eagerflow.nn.modules.loss import *
from eagerflow.nn.modules.module import Module as Module
from eagerflow.nn.modules.normalization import *
from eagerflow.nn.modules.padding import *
from eagerflow.nn.modules.pixelshuffle import *
from eagerflow.nn.modules.pooling import *
from eagerflow.nn.modules.rnn import *
from eagerflow.nn.modules.sparse import *
from eagerflow.nn.modules.transformer import *
from eagerflow.nn.modules.upsampling import *

if not TYPE_CHECKING:  # the classes alone: the names of the files are no part of `eagerflow.nn`
    __all__ = [name for name, value in globals().items() if isinstance(value, type)]
