"""Top-level names that few programs use. `eagerflow` loads each when it is first asked for it."""

import importlib
from typing import Any

from eagerflow._core.dispatch.api import exposed
from eagerflow._core.values.tensor import Tensor

_NAMES = {
    "arrays": """
        chain_matmul detach_copy fake_quantize_per_channel_affine fake_quantize_per_tensor_affine
        frobenius_norm from_file norm_except_dim nuclear_norm range segment_reduce vander view_as_complex_copy
        view_as_real_copy hash_tensor
    """,
    "control": "cond sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum while_loop",
    "eigenpairs": "lobpcg",
    "layers": """
        adaptive_max_pool1d affine_grid_generator alpha_dropout alpha_dropout_ batch_norm
        binary_cross_entropy_with_logits conv_tbc convolution cosine_embedding_loss ctc_loss dropout dropout_
        embedding feature_alpha_dropout feature_alpha_dropout_ feature_dropout feature_dropout_ grid_sampler
        hinge_embedding_loss instance_norm kl_div margin_ranking_loss max_pool1d_with_indices
        native_channel_shuffle poisson_nll_loss triplet_margin_loss
    """,
    "nests": "jagged",
    "parts": "col_indices_copy crow_indices_copy indices_copy values_copy",
    "process": """
        GradScaler TypedStorage has_lapack has_mkl has_spectral is_storage newaxis set_anomaly_enabled
        set_autocast_enabled set_flush_denormal thread_safe_generator to_dlpack has_openmp set_warn_always
        is_warn_always_enabled BFloat16Storage BoolStorage ByteStorage CharStorage DoubleStorage FloatStorage
        HalfStorage IntStorage LongStorage ShortStorage
    """,
    "quantizing": """
        per_channel_affine per_channel_symmetric per_tensor_affine per_tensor_symmetric qint32
        quantize_per_channel quantize_per_tensor quantize_per_tensor_dynamic quantized_batch_norm
        quantized_max_pool1d quantized_max_pool2d quint8
    """,
    "scripts": "ScriptFunction ScriptModule fork wait",
    "Tensor": """
        abs_ acos_ acosh_ addmv_ arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ as_strided_ asin_ asinh_
        atan_ atanh_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ conj_physical_ cos_ cosh_ deg2rad_ detach_ erf_
        erfc_ exp2_ exp_ expm1_ fix_ floor_ frac_ gcd_ i0_ lcm_ ldexp_ log10_ log1p_ log2_ log_ logit_
        nan_to_num_ neg_ negative_ rad2deg_ reciprocal_ round_ rsqrt_ sigmoid_ sin_ sinc_ sinh_ sqrt_ square_
        tan_ tanh_ trunc_ xlogy_
    """,
}
HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
_UNSEEN = (
    "control",
    "nests",
    "parts",
    "process",
    "quantizing",
    "scripts",
)  # no `__torch_function__` sees them


def load(name: str) -> Any:
    if (home := HOMES[name]) == "Tensor":
        return getattr(Tensor, name)
    value = getattr(importlib.import_module(f"{__name__}.{home}"), name)
    return value if home in _UNSEEN else exposed(value, "eagerflow", name)
