"""Tools for training loops and for reparametrising layers."""

from eagerflow.nn.utils import rnn as rnn
from eagerflow.nn.utils._clip import clip_grad_norm_ as clip_grad_norm_
from eagerflow.nn.utils._clip import clip_grad_value_ as clip_grad_value_
from eagerflow.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
from eagerflow.nn.utils.weight_norm import weight_norm as weight_norm
