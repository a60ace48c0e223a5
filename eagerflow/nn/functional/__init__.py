"""The layers as functions."""

from eagerflow import overrides as _overrides
from eagerflow._core.dispatch.api import expose_namespace as _expose_namespace
from eagerflow._ops.linalg.grouped import grouped_mm as grouped_mm
from eagerflow._ops.linalg.matmul import linear as linear
from eagerflow._ops.nn.activation_composed import celu as celu
from eagerflow._ops.nn.activation_composed import celu_ as celu_
from eagerflow._ops.nn.activation_composed import glu as glu
from eagerflow._ops.nn.activation_composed import gumbel_softmax as gumbel_softmax
from eagerflow._ops.nn.activation_composed import hardshrink as hardshrink
from eagerflow._ops.nn.activation_composed import logsigmoid as logsigmoid
from eagerflow._ops.nn.activation_composed import prelu as prelu
from eagerflow._ops.nn.activation_composed import rrelu as rrelu
from eagerflow._ops.nn.activation_composed import rrelu_ as rrelu_
from eagerflow._ops.nn.activation_composed import selu as selu
from eagerflow._ops.nn.activation_composed import selu_ as selu_
from eagerflow._ops.nn.activation_composed import softmin as softmin
from eagerflow._ops.nn.activation_composed import softshrink as softshrink
from eagerflow._ops.nn.activation_composed import softsign as softsign
from eagerflow._ops.nn.activation_composed import tanhshrink as tanhshrink
from eagerflow._ops.nn.activation_composed import threshold as threshold
from eagerflow._ops.nn.activation_composed import threshold_ as threshold_
from eagerflow._ops.nn.attention import scaled_dot_product_attention as scaled_dot_product_attention
from eagerflow._ops.nn.classification import cross_entropy as cross_entropy
from eagerflow._ops.nn.classification import linear_cross_entropy as linear_cross_entropy
from eagerflow._ops.nn.classification import nll_loss as nll_loss
from eagerflow._ops.nn.conv import conv1d as conv1d
from eagerflow._ops.nn.conv import conv2d as conv2d
from eagerflow._ops.nn.conv import conv3d as conv3d
from eagerflow._ops.nn.conv import conv_transpose1d as conv_transpose1d
from eagerflow._ops.nn.conv import conv_transpose2d as conv_transpose2d
from eagerflow._ops.nn.conv import conv_transpose3d as conv_transpose3d
from eagerflow._ops.nn.distance import bilinear as bilinear
from eagerflow._ops.nn.distance import cosine_similarity as cosine_similarity
from eagerflow._ops.nn.distance import normalize as normalize
from eagerflow._ops.nn.distance import pairwise_distance as pairwise_distance
from eagerflow._ops.nn.distance import pdist as pdist
from eagerflow._ops.nn.dropout import alpha_dropout as alpha_dropout
from eagerflow._ops.nn.dropout import dropout as dropout
from eagerflow._ops.nn.dropout import dropout1d as dropout1d
from eagerflow._ops.nn.dropout import dropout2d as dropout2d
from eagerflow._ops.nn.dropout import dropout3d as dropout3d
from eagerflow._ops.nn.dropout import feature_alpha_dropout as feature_alpha_dropout
from eagerflow._ops.nn.embedding import embedding as embedding
from eagerflow._ops.nn.embedding import embedding_bag as embedding_bag
from eagerflow._ops.nn.grid import affine_grid as affine_grid
from eagerflow._ops.nn.grid import channel_shuffle as channel_shuffle
from eagerflow._ops.nn.grid import grid_sample as grid_sample
from eagerflow._ops.nn.grid import pixel_shuffle as pixel_shuffle
from eagerflow._ops.nn.grid import pixel_unshuffle as pixel_unshuffle
from eagerflow._ops.nn.group_norm import group_norm as group_norm
from eagerflow._ops.nn.loss import binary_cross_entropy as binary_cross_entropy
from eagerflow._ops.nn.loss import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from eagerflow._ops.nn.loss import huber_loss as huber_loss
from eagerflow._ops.nn.loss import l1_loss as l1_loss
from eagerflow._ops.nn.loss import mse_loss as mse_loss
from eagerflow._ops.nn.loss import smooth_l1_loss as smooth_l1_loss
from eagerflow._ops.nn.loss_likelihood import ctc_loss as ctc_loss
from eagerflow._ops.nn.loss_likelihood import gaussian_nll_loss as gaussian_nll_loss
from eagerflow._ops.nn.loss_likelihood import kl_div as kl_div
from eagerflow._ops.nn.loss_likelihood import poisson_nll_loss as poisson_nll_loss
from eagerflow._ops.nn.loss_margin import cosine_embedding_loss as cosine_embedding_loss
from eagerflow._ops.nn.loss_margin import hinge_embedding_loss as hinge_embedding_loss
from eagerflow._ops.nn.loss_margin import margin_ranking_loss as margin_ranking_loss
from eagerflow._ops.nn.loss_margin import multi_margin_loss as multi_margin_loss
from eagerflow._ops.nn.loss_margin import multilabel_margin_loss as multilabel_margin_loss
from eagerflow._ops.nn.loss_margin import multilabel_soft_margin_loss as multilabel_soft_margin_loss
from eagerflow._ops.nn.loss_margin import soft_margin_loss as soft_margin_loss
from eagerflow._ops.nn.loss_margin import triplet_margin_loss as triplet_margin_loss
from eagerflow._ops.nn.loss_margin import (
    triplet_margin_with_distance_loss as triplet_margin_with_distance_loss,
)
from eagerflow._ops.nn.normalization import batch_norm as batch_norm
from eagerflow._ops.nn.normalization import layer_norm as layer_norm
from eagerflow._ops.nn.normalization_composed import instance_norm as instance_norm
from eagerflow._ops.nn.normalization_composed import local_response_norm as local_response_norm
from eagerflow._ops.nn.pooling import adaptive_avg_pool1d as adaptive_avg_pool1d
from eagerflow._ops.nn.pooling import adaptive_avg_pool2d as adaptive_avg_pool2d
from eagerflow._ops.nn.pooling import adaptive_avg_pool3d as adaptive_avg_pool3d
from eagerflow._ops.nn.pooling import adaptive_max_pool1d as adaptive_max_pool1d
from eagerflow._ops.nn.pooling import adaptive_max_pool2d as adaptive_max_pool2d
from eagerflow._ops.nn.pooling import adaptive_max_pool3d as adaptive_max_pool3d
from eagerflow._ops.nn.pooling import avg_pool1d as avg_pool1d
from eagerflow._ops.nn.pooling import avg_pool2d as avg_pool2d
from eagerflow._ops.nn.pooling import avg_pool3d as avg_pool3d
from eagerflow._ops.nn.pooling import max_pool1d as max_pool1d
from eagerflow._ops.nn.pooling import max_pool2d as max_pool2d
from eagerflow._ops.nn.pooling import max_pool3d as max_pool3d
from eagerflow._ops.nn.pooling_composed import fractional_max_pool2d as fractional_max_pool2d
from eagerflow._ops.nn.pooling_composed import fractional_max_pool3d as fractional_max_pool3d
from eagerflow._ops.nn.pooling_composed import lp_pool1d as lp_pool1d
from eagerflow._ops.nn.pooling_composed import lp_pool2d as lp_pool2d
from eagerflow._ops.nn.pooling_composed import lp_pool3d as lp_pool3d
from eagerflow._ops.nn.pooling_composed import max_unpool1d as max_unpool1d
from eagerflow._ops.nn.pooling_composed import max_unpool2d as max_unpool2d
from eagerflow._ops.nn.pooling_composed import max_unpool3d as max_unpool3d
from eagerflow._ops.nn.resample import fold as fold
from eagerflow._ops.nn.resample import interpolate as interpolate
from eagerflow._ops.nn.resample import unfold as unfold
from eagerflow._ops.nn.resample import upsample as upsample
from eagerflow._ops.nn.resample import upsample_bilinear as upsample_bilinear
from eagerflow._ops.nn.resample import upsample_nearest as upsample_nearest
from eagerflow._ops.nn.rms_norm import rms_norm as rms_norm
from eagerflow._ops.nn.softmax import log_softmax as log_softmax
from eagerflow._ops.nn.softmax import softmax as softmax
from eagerflow._ops.pointwise.activation import elu as elu
from eagerflow._ops.pointwise.activation import elu_ as elu_
from eagerflow._ops.pointwise.activation import gelu as gelu
from eagerflow._ops.pointwise.activation import hardsigmoid as hardsigmoid
from eagerflow._ops.pointwise.activation import hardswish as hardswish
from eagerflow._ops.pointwise.activation import hardtanh as hardtanh
from eagerflow._ops.pointwise.activation import hardtanh_ as hardtanh_
from eagerflow._ops.pointwise.activation import leaky_relu as leaky_relu
from eagerflow._ops.pointwise.activation import leaky_relu_ as leaky_relu_
from eagerflow._ops.pointwise.activation import mish as mish
from eagerflow._ops.pointwise.activation import relu as relu
from eagerflow._ops.pointwise.activation import relu6 as relu6
from eagerflow._ops.pointwise.activation import relu_ as relu_
from eagerflow._ops.pointwise.activation import sigmoid as sigmoid
from eagerflow._ops.pointwise.activation import silu as silu
from eagerflow._ops.pointwise.activation import softplus as softplus
from eagerflow._ops.pointwise.activation import tanh as tanh
from eagerflow._ops.shape.pad import one_hot as one_hot
from eagerflow._ops.shape.pad import pad as pad
from eagerflow.nn.functional._attention import multi_head_attention_forward as multi_head_attention_forward
from eagerflow.nn.functional._scaled import ScalingType as ScalingType
from eagerflow.nn.functional._scaled import scaled_mm as scaled_mm
from eagerflow.nn.functional._variants import (
    adaptive_max_pool1d_with_indices as adaptive_max_pool1d_with_indices,
)
from eagerflow.nn.functional._variants import (
    adaptive_max_pool2d_with_indices as adaptive_max_pool2d_with_indices,
)
from eagerflow.nn.functional._variants import (
    adaptive_max_pool3d_with_indices as adaptive_max_pool3d_with_indices,
)
from eagerflow.nn.functional._variants import conv_tbc as conv_tbc
from eagerflow.nn.functional._variants import (
    fractional_max_pool2d_with_indices as fractional_max_pool2d_with_indices,
)
from eagerflow.nn.functional._variants import (
    fractional_max_pool3d_with_indices as fractional_max_pool3d_with_indices,
)
from eagerflow.nn.functional._variants import max_pool1d_with_indices as max_pool1d_with_indices
from eagerflow.nn.functional._variants import max_pool2d_with_indices as max_pool2d_with_indices
from eagerflow.nn.functional._variants import max_pool3d_with_indices as max_pool3d_with_indices
from eagerflow.nn.functional._variants import native_channel_shuffle as native_channel_shuffle

_expose_namespace(globals())

# Custom layers import these from here. No `__torch_function__` may see them.
handle_torch_function = _overrides.handle_torch_function
has_torch_function = _overrides.has_torch_function
has_torch_function_unary = _overrides.has_torch_function_unary
has_torch_function_variadic = _overrides.has_torch_function_variadic
