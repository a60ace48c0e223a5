"""Private names that pickles of format version 1 refer to, and where each is now.

A pickle names a function or class by the module that defined it, so unpickling imports modules that are gone.
"""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The former module, the present home (both within the package), and names. `old=new` renames.
_TABLE = """
_core.device . layout
_core.dtype . can_cast get_default_dtype promote_types set_default_dtype
_core.op _core.dispatch.registry OpInfo
_core.pool . empty_cache memory_stats reset_peak_memory_stats
_core.tensor . Tensor
_ops.activation . sigmoid tanh
_ops.activation nn.functional elu gelu hardsigmoid hardswish hardtanh leaky_relu relu relu6 silu softplus
_ops.activation_composed . celu hardshrink prelu rrelu selu threshold
_ops.activation_composed nn.functional glu gumbel_softmax logsigmoid mish softmin softshrink softsign
_ops.activation_composed nn.functional tanhshrink
_ops.arithmetic . add addcdiv addcmul atan2 clamp clamp_max clamp_min div floor_divide fmod lerp maximum
_ops.arithmetic . minimum mul neg pow remainder result_type sub
_ops.arrange . adjoint atleast_1d atleast_2d atleast_3d block_diag cartesian_prod combinations diag_embed
_ops.arrange . diagflat dsplit fliplr flipud hsplit ravel rot90 split_with_sizes trace vsplit
_ops.arrange Tensor sum_to_size
_ops.attention nn.functional scaled_dot_product_attention
_ops.classification nn.functional cross_entropy linear_cross_entropy nll_loss
_ops.compare . allclose bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
_ops.compare . eq equal ge gt isclose isfinite isinf isnan le logical_and logical_not logical_or logical_xor
_ops.compare . lt masked_fill ne where
_ops.compare Tensor _where=where
_ops.complex . conj imag is_complex is_conj isreal real resolve_conj sgn view_as_complex view_as_real
_ops.complex Tensor conj_physical_
_ops.conv . conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
_ops.convert . clone detach is_floating_point is_tensor memory_format numel zero_
_ops.convert Tensor _as_array=__array__ _as_bool=__bool__ _as_index=__index__ _to=to
_ops.convert Tensor _wrap_array=__array_wrap__ contiguous copy_ cpu detach_ is_contiguous item numpy tolist
_ops.convert Tensor type_as
_ops.creation . fill fill_ tril_indices triu_indices
_ops.device_exchange Tensor is_pinned pin_memory record_stream
_ops.distance . bilinear cosine_similarity pairwise_distance pdist
_ops.dlpack . from_dlpack
_ops.dlpack Tensor _dlpack=__dlpack__ _dlpack_device=__dlpack_device__
_ops.dropout nn.functional alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout
_ops.einsum . einsum
_ops.elementwise . abs acos asin atan ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2 reciprocal
_ops.elementwise . round rsqrt sign sin sinh sqrt square tan trunc
_ops.embedding nn.functional embedding embedding_bag
_ops.factorize . logdet pinverse
_ops.factorize _ops.linalg.factorize Eigen QR Reflectors SVD SignedLog UntransposedSVD
_ops.floats . acosh asinh atanh copysign deg2rad float_power fmax fmin gcd heaviside hypot logaddexp
_ops.floats . logaddexp2 nextafter positive rad2deg rsub signbit
_ops.floats Tensor float_power_
_ops.floats _ops.pointwise.floats Decomposed
_ops.from_data . as_tensor from_numpy
_ops.from_data Tensor _initialise=__init__
_ops.gather Tensor index_add_
_ops.generator . get_rng_state initial_seed manual_seed seed set_rng_state
_ops.grid . channel_shuffle pixel_shuffle pixel_unshuffle
_ops.grid nn.functional affine_grid grid_sample
_ops.group_norm . group_norm
_ops.index . index_put index_put_
_ops.index Tensor _contains=__contains__ _get=__getitem__ _set=__setitem__
_ops.loss nn.functional binary_cross_entropy binary_cross_entropy_with_logits huber_loss l1_loss mse_loss
_ops.loss nn.functional smooth_l1_loss
_ops.loss_likelihood nn.functional ctc_loss gaussian_nll_loss kl_div poisson_nll_loss
_ops.loss_margin nn.functional cosine_embedding_loss hinge_embedding_loss margin_ranking_loss
_ops.loss_margin nn.functional multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss
_ops.loss_margin nn.functional soft_margin_loss triplet_margin_loss triplet_margin_with_distance_loss
_ops.matmul . matmul
_ops.matmul nn.functional linear
_ops.memory . coalesce multi_out op_info
_ops.normalization . layer_norm
_ops.normalization nn.functional batch_norm
_ops.normalization_composed . rms_norm
_ops.normalization_composed nn.functional instance_norm local_response_norm
_ops.pad . constant_pad_nd
_ops.pad nn.functional one_hot pad
_ops.pickling Tensor _copy=__copy__ _deepcopy=__deepcopy__ _reduce=__reduce_ex__
_ops.pooling . adaptive_avg_pool1d avg_pool1d max_pool1d max_pool2d max_pool3d
_ops.pooling nn.functional adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
_ops.pooling nn.functional adaptive_max_pool3d avg_pool2d avg_pool3d
_ops.pooling_composed nn.functional fractional_max_pool2d fractional_max_pool3d lp_pool1d lp_pool2d lp_pool3d
_ops.pooling_composed nn.functional max_unpool1d max_unpool2d max_unpool3d
_ops.printing . set_printoptions
_ops.printing Tensor _format=__format__ _repr=__repr__
_ops.products . cdist matrix_exp
_ops.quantiles _ops.reduce.quantiles Extremes
_ops.random Tensor bernoulli_ exponential_ normal_ random_ uniform_
_ops.raw_bytes . frombuffer
_ops.raw_bytes Tensor untyped_storage
_ops.resample nn.functional fold interpolate unfold upsample upsample_bilinear upsample_nearest
_ops.sampling . binomial poisson
_ops.sampling Tensor cauchy_ geometric_ log_normal_
_ops.scan . cumulative_trapezoid gradient trapezoid
_ops.scatter . argwhere index_fill masked_scatter unravel_index
_ops.scatter Tensor index_copy_ index_fill_ masked_scatter_ put_ scatter_ scatter_add_
_ops.search . bincount histogramdd
_ops.search _ops.reduce.binning Histogram
_ops.settings . _assert
_ops.settings . _compile=compile are_deterministic_algorithms_enabled get_default_device
_ops.settings . get_float32_matmul_precision is_deterministic_algorithms_warn_only_enabled set_default_device
_ops.settings . set_float32_matmul_precision typename use_deterministic_algorithms
_ops.shape . broadcast_shapes broadcast_tensors broadcast_to flip meshgrid roll tile
_ops.shape Tensor repeat
_ops.slicing . diagonal movedim narrow select
_ops.slicing Tensor _rows=__iter__ unfold
_ops.softmax . log_softmax softmax
_ops.solve _ops.linalg.solve CheckedLU Cholesky Inverted PLU PackedLU Solved TriangularSolved
_ops.sort _ops.reduce.sort Ranked
_ops.special . digamma erfc erfinv i0 igamma igammac lgamma logit xlogy
_ops.special Tensor _polygamma=polygamma
_ops.special special entr erfcx i0e i1 i1e log_ndtr ndtri xlog1py zeta
_ops.spectrogram . istft stft
_ops.statistics . corrcoef cov dist
_ops.statistics nn.functional normalize
_ops.tensor_types . get_device set_default_tensor_type
_ops.tensor_types Tensor _cuda=cuda _type=type new
_ops.view . as_strided flatten permute reshape t transpose unflatten unsqueeze
_ops.view Tensor expand expand_as reshape_as view view_as
_ops.view_copies . as_strided_scatter diagonal_scatter resize_as_ select_scatter
_ops.view_copies Tensor fill_diagonal_ resize_
_ops.windows . bartlett_window blackman_window hamming_window hann_window kaiser_window
"""


@functools.cache
def former_modules() -> dict[str, dict[str, list[str]]]:
    """For each, the path from `eagerflow` to each of its names."""
    modules: dict[str, dict[str, list[str]]] = {}
    for module, home, *names in map(str.split, _TABLE.strip().splitlines()):
        modules.setdefault(f"eagerflow.{module}", {}).update(
            {
                each.partition("=")[0]: [*filter(None, home.split(".")), each.rpartition("=")[2]]
                for each in names
            }
        )
    return modules


def look_up(module: str, name: str) -> Any:
    if name not in former_modules()[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return functools.reduce(getattr, former_modules()[module][name], importlib.import_module("eagerflow"))


def with_prefixes(state: dict[str, Any], *names: str) -> dict[str, Any]:
    """An object's attributes, of which these private ones were pickled before they began with `_ef`."""
    renamed = {name: f"_ef{name}" for name in names if f"_ef{name}" not in state}
    return {renamed.get(name, name): value for name, value in state.items()}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_former = name.startswith("eagerflow._") and name in former_modules()
        return ModuleSpec(name, self) if is_former else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(look_up, module.__name__)


sys.meta_path.append(_Finder())
