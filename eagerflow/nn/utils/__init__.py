"""Tools for training loops and for reparametrising layers."""

import importlib as _importlib

from eagerflow.nn.utils import rnn as rnn
from eagerflow.nn.utils._clip import clip_grad_norm_ as clip_grad_norm_
from eagerflow.nn.utils._clip import clip_grad_value_ as clip_grad_value_
from eagerflow.nn.utils._clip import clip_grads_with_norm_ as clip_grads_with_norm_
from eagerflow.nn.utils._clip import get_total_norm as get_total_norm
from eagerflow.nn.utils.convert_parameters import parameters_to_vector as parameters_to_vector
from eagerflow.nn.utils.convert_parameters import vector_to_parameters as vector_to_parameters
from eagerflow.nn.utils.fusion import fuse_conv_bn_eval as fuse_conv_bn_eval
from eagerflow.nn.utils.fusion import fuse_conv_bn_weights as fuse_conv_bn_weights
from eagerflow.nn.utils.fusion import fuse_linear_bn_eval as fuse_linear_bn_eval
from eagerflow.nn.utils.fusion import fuse_linear_bn_weights as fuse_linear_bn_weights
from eagerflow.nn.utils.init import skip_init as skip_init
from eagerflow.nn.utils.memory_format import (
    convert_conv2d_weight_memory_format as convert_conv2d_weight_memory_format,
)
from eagerflow.nn.utils.memory_format import (
    convert_conv3d_weight_memory_format as convert_conv3d_weight_memory_format,
)
from eagerflow.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from eagerflow.nn.utils.spectral_norm import spectral_norm as spectral_norm
from eagerflow.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
from eagerflow.nn.utils.weight_norm import weight_norm as weight_norm

clip_grad_norm = clip_grad_norm_  # its older name


def __getattr__(name: str) -> object:
    # These need the layers, which need this package.
    if name in ("parametrize", "parametrizations", "prune", "stateless"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"eagerflow.nn.utils lacks {name!r}")
