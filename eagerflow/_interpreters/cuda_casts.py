"""Autocast's classes on CUDA, which are PyTorch's, by the names of public functions.

What is not named here has its class of the CPU's. For solvers, factorisations and Fourier transforms that is
float32, where PyTorch refuses half precision or gives complex32.
"""

from __future__ import annotations

import enum


class Class(enum.Enum):
    LOWER = enum.auto()
    FLOAT32 = enum.auto()  # unless the call names a dtype
    WIDEST = enum.auto()
    AS_GIVEN = enum.auto()


_NAMES = {
    Class.LOWER: """
        addmv addr einsum mv chain_matmul inner matrix_power
    """,
    Class.FLOAT32: """
        acos asin cosh erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt sinh square tan softplus
        sum prod cumsum cumprod logsumexp softmax log_softmax softmin
        norm vector_norm matrix_norm frobenius_norm nuclear_norm renorm dist pdist cosine_similarity
        layer_norm group_norm rms_norm interpolate upsample upsample_nearest upsample_bilinear
        normalize pairwise_distance local_response_norm trapezoid trapz cumulative_trapezoid
        multilabel_soft_margin_loss triplet_margin_with_distance_loss
    """,
    Class.WIDEST: """
        addcdiv addcmul atan2 bilinear cross dot vdot grid_sample index_put scatter_add tensordot
    """,
    Class.AS_GIVEN: """
        pad trace quantile nanquantile nansum logsigmoid max_pool3d avg_pool3d adaptive_max_pool3d
        adaptive_avg_pool3d max_unpool1d max_unpool2d max_unpool3d fractional_max_pool2d fractional_max_pool3d
        max_pool3d_with_indices adaptive_max_pool3d_with_indices
    """,
}
CLASSES = {name: kind for kind, names in _NAMES.items() for name in names.split()}
