"""The layers. Each file's `__all__` says what it adds to `eagerflow.nn`."""

from typing import TYPE_CHECKING

from eagerflow.nn.modules.activation import *
from eagerflow.nn.modules.arithmetic import *
from eagerflow.nn.modules.container import *
from eagerflow.nn.modules.conv import *
from eagerflow.nn.modules.dropout import *
from eagerflow.nn.modules.embedding import *
from eagerflow.nn.modules.fill import *
from eagerflow.nn.modules.linear import *
from eagerflow.nn.modules.loss import *
from eagerflow.nn.modules.module import *
from eagerflow.nn.modules.normalization import *
from eagerflow.nn.modules.pooling import *
from eagerflow.nn.modules.rnn import *
from eagerflow.nn.modules.rnn_cell import *
from eagerflow.nn.modules.structure import *

if not TYPE_CHECKING:  # the classes alone: the names of the files are no part of `eagerflow.nn`
    __all__ = [name for name, value in globals().items() if isinstance(value, type)]
