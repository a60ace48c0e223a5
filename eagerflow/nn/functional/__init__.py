"""The layers as functions."""

from eagerflow._ops.activation import elu as elu
from eagerflow._ops.activation import elu_ as elu_
from eagerflow._ops.activation import gelu as gelu
from eagerflow._ops.activation import hardtanh as hardtanh
from eagerflow._ops.activation import hardtanh_ as hardtanh_
from eagerflow._ops.activation import leaky_relu as leaky_relu
from eagerflow._ops.activation import leaky_relu_ as leaky_relu_
from eagerflow._ops.activation import relu as relu
from eagerflow._ops.activation import relu6 as relu6
from eagerflow._ops.activation import relu_ as relu_
from eagerflow._ops.activation import sigmoid as sigmoid
from eagerflow._ops.activation import silu as silu
from eagerflow._ops.activation import softplus as softplus
from eagerflow._ops.activation import tanh as tanh
from eagerflow._ops.conv import conv1d as conv1d
from eagerflow._ops.conv import conv2d as conv2d
from eagerflow._ops.conv import conv3d as conv3d
from eagerflow._ops.conv import conv_transpose1d as conv_transpose1d
from eagerflow._ops.conv import conv_transpose2d as conv_transpose2d
from eagerflow._ops.conv import conv_transpose3d as conv_transpose3d
from eagerflow._ops.matmul import linear as linear
