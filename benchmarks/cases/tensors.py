"""Cases for the functions of `eagerflow` and the methods of `Tensor`, but for products."""

import copy
import operator
import pickle

import numpy as np

from cases.table import M, N, T, b, c, cases, d, f, group, h, i, idiom, leaf, rare, sized, usual, z

ONE = lambda: (f(N, N),), lambda: (d(M // 2, 2),), lambda: (c(N).expand(N, N),)
TWO = lambda: (f(N, N), f(N, N)), lambda: (f(N, 1), f(N))
CONSTANT_TWO = lambda: (c(N, N), c(N, N)), lambda: (c(N, 1), c(N))
ALONG = (
    usual(lambda: (f(N, N), 1)),
    usual(lambda: (f(N, N), 0)),
    lambda: (f(M // 2, 2), 0),
    lambda: (d(M // 2, 2), 1),
)
EXPANDED = (lambda: (c(10 * N).expand(N, -1), 1),)

group("elementwise")
cases(
    """
    abs absolute acos acosh alias_copy angle arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan
    atanh ceil celu clone conj conj_physical cos cosh deg2rad detach digamma erf erfc erfinv exp exp2 expm1
    fix floor frac frexp hardshrink i0 isfinite isinf isnan isneginf isposinf isreal lgamma log log10 log1p
    log2 logical_not logit nan_to_num neg negative positive rad2deg real reciprocal relu resolve_conj
    resolve_neg round rrelu rsqrt selu sgn sigmoid sign signbit sin sinc sinh sqrt square tan tanh trunc
    """,
    *ONE,
)
cases(
    "bfloat16 bool byte cdouble cfloat char contiguous cpu double float half int long short",
    *ONE,
    prefix="Tensor.",
)
cases(
    """
    digamma entr erf erfc erfcx erfinv exp2 expit expm1 gammaln i0 i0e i1 i1e log1p log_ndtr logit
    modified_bessel_i0 modified_bessel_i1 ndtr ndtri psi round sinc spherical_bessel_j0 airy_ai bessel_j0
    bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
    scaled_modified_bessel_k1
    """,
    *ONE,
    prefix="special.",
)
cases(
    """
    add arctan2 atan2 broadcast_tensors clamp clamp_max clamp_min clip copysign div divide eq float_power fmax
    fmin fmod ge greater greater_equal gt hypot isclose le less less_equal logaddexp logaddexp2 logical_and
    logical_or logical_xor lt maximum minimum mul multiply ne not_equal pow remainder rsub sub subtract
    true_divide xlogy complex polar special.xlogy special.xlog1py
    """,
    *TWO,
)
cases(
    """
    binomial floor_divide heaviside igamma igammac nextafter normal special.gammainc special.gammaincc
    special.zeta
    """,
    *CONSTANT_TWO,
)
cases("allclose dist equal", lambda: (f(N, N), f(N, N)), lambda: (f(M, 1), f(M, 1)))
cases(
    """
    chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w
    hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p
    shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u shifted_chebyshev_polynomial_v
    shifted_chebyshev_polynomial_w
    """,
    lambda: (c(N, N), 3),
    lambda: (c(100 * N), 100),
    prefix="special.",
)
cases(
    "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor gcd lcm",
    lambda: (i(9, N, N), i(9, N, N)),
    lambda: (i(9, N, 1), i(9, N)),
)
cases("bitwise_not", lambda: (i(9, N, N),), lambda: (i(9, N).expand(N, N),))
cases("ldexp", lambda: (f(N, N), i(9, N, N)), lambda: (f(N, 1), i(9, N)))
cases("addcdiv addcmul lerp", lambda: (f(N, N), f(N, N), f(N, N)), lambda: (f(1), f(N, 1), f(N)))
cases("where", lambda: (b(N, N), f(N, N), f(N, N)), lambda: (b(N), f(N, 1), f(1)))
cases("masked_fill", lambda: (f(N, N), b(N, N), 0), lambda: (f(N, N), b(N), 0))
cases("threshold", lambda: (f(N, N), 0.5, 0), lambda: (d(M, 1), 0.5, 0))
cases("polygamma special.polygamma", lambda: (1, f(N, N)), lambda: (20, f(100 * N)))
cases(
    "mvlgamma special.multigammaln",
    lambda: (leaf(c(N, N).add_(2)), 2),
    lambda: (c(50 * N).add_(60).requires_grad_(), 100),
)
cases("imag view_as_real", lambda: (z(N, N),), lambda: (z(M, 1),))
cases("view_as_complex", lambda: (f(N, N, 2),), lambda: (f(M, 2),))

group("reductions")
cases(
    "all amax amin any argmax argmin count_nonzero max mean min prod sum",
    lambda: (f(N, N),),
    *ALONG,
    *EXPANDED,
)
cases("nanmean nansum std std_mean var var_mean", lambda: (f(N, N),), *ALONG)
cases(
    """
    cummax cummin cumprod cumsum log_softmax logcumsumexp logsumexp softmax
    special.log_softmax special.logsumexp special.softmax
    """,
    *ALONG,
)
cases("cumprod prod", rare(lambda: (b(M).float().requires_grad_(), 0)))
cases(
    "aminmax cumulative_trapezoid diff gradient norm trapezoid trapz",
    lambda: (f(N, N),),
    lambda: (d(2, M // 2),),
)
cases("norm", lambda: (f(N, N), 3), usual(lambda: (f(N, N), 2, 1)), lambda: (c(10 * N).expand(N, -1),))
cases("diff", rare(lambda: (f(100 * N), 100)))
cases("renorm", lambda: (f(N, N), 2, 0, 1), lambda: (f(M // 2, 2), 3, 0, 1))
cases("Tensor.sum_to_size", lambda: (f(N, N), (1, N)), lambda: (f(M // 2, 2), (1, 2)))

group("sorting")
cases("msort", *ONE)
cases("median nanmedian", lambda: (f(N, N),), *ALONG)
cases("argsort mode sort", *ALONG, usual(lambda: (f(M // 4), 0)))
cases(
    "kthvalue topk",
    lambda: (f(N, N), 5),
    usual(lambda: (f(M), 50)),
    lambda: (f(M), M // 2),
    lambda: (d(M // 2, 2), 1),
)
cases("nanquantile quantile", lambda: (f(N, N), 0.3, 1), lambda: (f(M), c(10 * N)))
cases("searchsorted", lambda: (c(N, N).cumsum(1), c(N, N)), lambda: (c(M).cumsum(0), c(M)))
cases("bucketize", lambda: (c(N, N), c(9).cumsum(0)), lambda: (c(N, N), c(M).cumsum(0)))
cases(
    "isin",
    lambda: (i(M, M), i(M, N // 4)),
    lambda: (c(M), c(M)),
    lambda: (i(10**15, M), i(10**15, 50)),
    lambda: (i(6 * M, M), i(6 * M, N)),
)
cases(
    "unique unique_consecutive",
    lambda: (i(N, M), {"return_inverse": True, "return_counts": True}),
    usual(lambda: (c(M // 4),)),
    lambda: (i(2, 10, 100 * N), {"dim": 0}),
)
cases("bincount", lambda: (i(9, M),), lambda: (i(M, M), c(M)))
cases("histc histogram", lambda: (c(M),), lambda: (c(M), M))
cases("histogramdd", lambda: (c(M // 2, 2), 10), lambda: (c(100 * N, 6), 10))

group("indexing")
cases("argwhere nonzero", lambda: (b(N, N),), lambda: (b(M, 1),), lambda: ((c(10 * N) < 0).expand(N, -1),))
ROWS = lambda: (f(N, N), 0, i(N, N), f(N, N)), lambda: (d(4, 2), 0, i(4, M // 2), d(M // 2, 2))
SCATTERS = (
    lambda: (f(N, N), 1, i(N, N, N), f(N, N)),
    lambda: (f(9, N), 0, i(9, N, 1).expand(N, N), f(N, N)),
    lambda: (f(M), 0, i(M, 9), f(9)),
)
cases(
    "index_select",
    lambda: (f(N, N), 1, i(N, N)),
    usual(lambda: (f(N, N), 0, i(N, N))),
    lambda: (c(10 * N).expand(N, -1), 0, i(N, 9)),
)
cases(
    "gather",
    lambda: (f(N, N), 1, i(N, N, N)),
    lambda: (f(N, N), 0, i(N, N, 1).expand(N, N)),
    lambda: (c(10 * N).expand(N, -1), 1, i(N, N, 9)),
)
cases("take_along_dim", lambda: (f(N, N), i(N, N, N), 1), lambda: (f(1, 10 * N), i(N, N, 9), 1))
cases("take", lambda: (f(N, N), i(M, M)), lambda: (c(10 * N).expand(N, -1), i(M, 9)))
cases("put", lambda: (f(N, N), i(M, M), f(M)), lambda: (f(*[4] * 10), i(M, M), f(M)))
cases("index_add index_copy", *ROWS)
cases("index_reduce", *(lambda rows=rows: (*rows(), "amax") for rows in ROWS))
cases("index_fill", lambda: (f(N, N), 0, i(N, N), 0), lambda: (f(9, 10 * N), 0, i(9, N), 0))
cases("scatter scatter_add", *SCATTERS)
cases("scatter_reduce", *(lambda scatter=scatter: (*scatter(), "prod") for scatter in SCATTERS))
cases(
    "index_put", lambda: (f(N, N), [i(N, M), i(N, M)], f(M)), lambda: (f(N, N), [i(N, N, 1), i(N, N)], f(1))
)
cases("masked_select", lambda: (f(N, N), b(N, N)), lambda: (f(N, N), b(N)))
cases("masked_scatter", lambda: (f(N, N), b(N, N), f(M)), lambda: (f(*[4] * 10), b(*[4] * 10), f(M)))
cases("nonzero_static", lambda: (b(N, N), {"size": M}), lambda: (b(*[4] * 10), {"size": 9}))
cases("unravel_index", lambda: (i(M, M), (N, N)), lambda: (i(M, 100 * N), [4] * 10))
idiom(
    "x[key]",
    operator.getitem,
    lambda: (f(N, N), i(N, N)),
    usual(lambda: (f(N, N), (i(N, N, 1), i(N, N)))),
    usual(lambda: (f(N, N), b(N, N))),
    usual(lambda: (f(N, N), list(range(0, N, 2)))),
    usual(lambda: (f(N, N), (slice(None), i(N, N)))),
    lambda: (f(*[4] * 10), b(*[4] * 10)),
    lambda: (c(10 * N).expand(N, -1), (i(N, 9), i(N, 9))),
)
idiom(
    "x[key] = y",
    operator.setitem,
    lambda: (c(N, N), i(N, N), c(N, N)),
    usual(lambda: (c(N, N), (i(N, N, 1), i(N, N)), 0)),
    usual(lambda: (c(N, N), b(N, N), 0)),
    lambda: (c(*[4] * 10), b(*[4] * 10), c(1)),
)

group("shapes")
cases(
    """
    adjoint as_tensor atleast_1d atleast_2d atleast_3d diagonal diagonal_copy flatten fliplr flipud ravel
    rot90 squeeze squeeze_copy t t_copy tril triu
    """,
    *ONE,
)
cases("diag trace", lambda: (f(N, N),), lambda: (f(M // 2, 2),))
cases(
    "block_diag cartesian_prod meshgrid",
    lambda: (f(N), f(N)),
    lambda: [f(4) for _ in range(9)],
)
cases(
    "cat column_stack concat concatenate dstack hstack row_stack stack vstack",
    lambda: ([f(N, N), f(N, N)],),
    lambda: ([f(N) for _ in range(N)],),
)
cases("combinations", lambda: (f(N),), lambda: (f(20), 10))
cases("diag diag_embed diagflat", lambda: (f(N),), lambda: (f(2), N))
cases(
    "chunk split split_copy tensor_split unsafe_chunk unsafe_split vsplit",
    lambda: (f(N, N), 2),
    lambda: (f(N, N), 100),
)
cases("hsplit", lambda: (f(N, N), 2), lambda: (f(N, N), N))
cases("dsplit", lambda: (f(1, N, N), 2), lambda: (f(1, N, N), N))
cases("split_with_sizes split_with_sizes_copy", lambda: (f(N, N), [1, N - 1]), lambda: (f(N, N), [1] * N))
cases("unbind unbind_copy unsqueeze unsqueeze_copy", lambda: (f(N, N), 1), lambda: (f(2, M // 2), 0))
cases(
    "moveaxis movedim select select_copy swapaxes swapdims transpose transpose_copy",
    lambda: (f(N, N), 0, 1),
    lambda: (f(M // 2, 2), 1, 0),
)
cases("narrow narrow_copy", lambda: (f(N, N), 0, 1, N - 1), lambda: (f(M // 2, 2), 1, 0, 1))
cases("slice_copy", lambda: (f(N, N),), lambda: (f(M), 0, 0, M, N))
cases("flip permute permute_copy", lambda: (f(N, N), (1, 0)), lambda: (f(M // 2, 2), (1, 0)))
cases("roll", lambda: (f(N, N), 9), lambda: (f(*[4] * 10), [1] * 10, range(10)))
cases("reshape view_copy Tensor.view Tensor.resize", lambda: (f(N, N), (M,)), lambda: (f(M), (M // 2, 2)))
cases("reshape_as resize_as view_as", lambda: (f(N, N), c(M)), lambda: (f(M), c(M // 2, 2)), prefix="Tensor.")
cases("unflatten", lambda: (f(M), 0, (N, N)), lambda: (f(M), 0, (M // 2, 2)))
cases("broadcast_to expand_copy Tensor.expand", lambda: (f(N, N), (1, N, N)), lambda: (f(N), (N, N)))
cases("Tensor.expand_as", lambda: (f(N, N), c(N, N)), lambda: (f(N), c(N, N)))
cases("Tensor.apply_", rare(lambda: (c(N), abs)))
cases("Tensor.map_", rare(lambda: (c(N), c(N), max)))
cases("Tensor.map2_", rare(lambda: (c(N), c(N), c(N), max)))
cases("as_strided as_strided_copy", lambda: (f(M), (N, N), (1, N)), lambda: (f(2 * N), (N, N), (1, 1)))
cases("unfold_copy Tensor.unfold", lambda: (f(M), 0, 2, 2), lambda: (f(2 * N), 0, N, 1))
cases("tile Tensor.repeat", lambda: (f(N, N), (1, 2)), lambda: (f(2), (M,)))
cases("repeat_interleave", lambda: (f(N, N), 2), lambda: (f(M), i(3, M)), lambda: (f(2), T.tensor([1, M])))
cases("select_scatter", lambda: (f(N, N), f(N), 0, 0), lambda: (f(M // 2, 2), f(2), 0, 0))
cases("slice_scatter", lambda: (f(N, N), f(N, N)), lambda: (f(M), f(N), 0, 0, M, N))
cases("diagonal_scatter", lambda: (f(N, N), f(N)), lambda: (f(M // 2, 2), f(2)))
cases("as_strided_scatter", lambda: (f(M), f(N, N), (N, N), (1, N)), lambda: (f(M), f(2), (2,), (N,)))
cases("constant_pad_nd", lambda: (f(N, N), (1, 1)), lambda: (f(2), (M, 0)))

group("creation")
cases("empty_like ones_like rand_like randn_like zeros_like", *ONE)
cases("asarray bernoulli from_dlpack poisson", lambda: (c(N, N),), lambda: (c(M, 1),))
cases("empty ones rand randn zeros", lambda: ((N, N),), lambda: ((M, 1), {"dtype": T.bfloat16}))
cases("full", lambda: ((N, N), 1.0), lambda: ((M, 1), 1))
cases("empty_permuted", lambda: ((N, N), (1, 0)), lambda: ((M, 1), (1, 0)))
cases("empty_strided", lambda: ((N, N), (1, N)), lambda: ((M, 1), (1, 1)))
cases("Tensor.new_empty_strided", lambda: (c(1), (N, N), (1, N)), lambda: (c(1), (M, 1), (1, 1)))
cases(
    "new new_empty new_ones new_zeros",
    lambda: (c(1), T.Size([N, N])),
    lambda: (h(1), T.Size([M])),
    prefix="Tensor.",
)
cases("Tensor.new_full", lambda: (c(1), (N, N), 1), lambda: (h(1), (M,), 1))
cases("Tensor.new_tensor", lambda: (c(1), np.ones((N, N))), lambda: (h(1), np.ones(M)))
cases("from_numpy tensor", lambda: (np.ones((N, N)),), lambda: (np.ones((2, M)).T,))
cases("frombuffer", lambda: (bytearray(4 * M), {"dtype": T.float32}))
cases("fill full_like randint_like", lambda: (c(N, N), 9), lambda: (c(N).expand(N, N), 9))
cases("randint", lambda: (9, (N, N)), lambda: (10**15, (M, 1)))
cases("arange randperm fft.fftfreq fft.rfftfreq", lambda: (M,), lambda: (M, {"dtype": T.float64}))
cases("linspace logspace", lambda: (0, 1, M), lambda: (0, 1, M, {"dtype": T.bfloat16}))
cases("eye", lambda: (N,), lambda: (2, M))
cases("tril_indices", lambda: (N, N), lambda: (10 * N, 10 * N, 500 - 10 * N))
cases("triu_indices", lambda: (N, N), lambda: (10 * N, 10 * N, 10 * N - 500))
cases(
    "multinomial",
    lambda: (c(N, N), 9),
    usual(lambda: (c(1, M // 10), 1)),
    lambda: (c(100 * N), M, True),
    lambda: (c(M), M // 2),
    lambda: (c(N, N), N, True),
)
cases(
    "bartlett_window blackman_window hamming_window hann_window kaiser_window",
    lambda: (M,),
    lambda: (M, False),
)
cases(
    "bartlett blackman cosine exponential gaussian general_hamming hamming hann kaiser nuttall",
    lambda: (M,),
    lambda: (M, {"sym": False}),
    prefix="signal.windows.",
)
cases("signal.windows.general_cosine", lambda: (M, {"a": [1, 1]}), lambda: (100 * N, {"a": [1] * 100}))
cases(
    "cauchy_ exponential_ log_normal_ normal_ random_ uniform_ zero_",
    lambda: (c(N, N),),
    lambda: (c(N, N).T,),
    prefix="Tensor.",
)
cases("fill_diagonal_ geometric_", lambda: (c(N, N), 0.5), lambda: (c(M // 2, 2), 0.5), prefix="Tensor.")
cases("Tensor.copy_ resize_as_", lambda: (c(N, N), c(N, N)), lambda: (c(N, N), c(N)))
cases(
    "float_power_ polygamma_", rare(lambda: (c(N, N, dtype=T.float64), 2)), prefix="Tensor."
)  # they diverge
cases("Tensor.resize_", lambda: (c(N, N), 2 * M), lambda: (c(2), M))
cases("to type", lambda: (f(N, N), T.float64), lambda: (f(M, 1), T.bfloat16), prefix="Tensor.")
cases("Tensor.to_dense", lambda: (f(N, N),), lambda: (f(M, 1), T.float64))
cases("Tensor.type_as", lambda: (f(N, N), d(1)), lambda: (f(M, 1), h(1)))
cases("numpy share_memory_", lambda: (c(N, N),), lambda: (c(M, 1),), prefix="Tensor.")
cases("coalesce", lambda: ([c(N, N), c(N, N)],), lambda: ([c(N) for _ in range(N)],))
cases("multi_out", lambda: (f(N, N), 2), lambda: (f(N, N), 9))
HUGE_VIEWS = lambda: (c(N, N),), lambda: (c(10 * N).expand(N, -1),), lambda: (c(10 * N, N)[:2],)
idiom("repr", repr, *HUGE_VIEWS, lambda: (h(10 * N).expand(N, -1),))
idiom("pickle.dumps", pickle.dumps, *HUGE_VIEWS)
idiom("copy.deepcopy", copy.deepcopy, *HUGE_VIEWS[:2])

group("fft")
cases(
    "fft fft2 fftn fftshift hfft hfft2 hfftn ifft ifft2 ifftn ifftshift irfft irfft2 irfftn",
    lambda: (z(N, N),),
    lambda: (z(2, 200_003),),
    prefix="fft.",
)
cases("ihfft ihfft2 ihfftn rfft rfft2 rfftn", lambda: (f(N, N),), lambda: (f(2, 200_003),), prefix="fft.")
cases(
    "stft",
    lambda: (f(M), sized(512, 16), {"return_complex": True}),
    lambda: (f(N), N, 1, {"return_complex": True}),
)
cases(
    "dequantize int_repr",
    lambda: (c(N, N),),
    call=lambda read, x: read(T.quantize_per_tensor(x, 0.01, 0, T.qint8)),
)
cases("istft", lambda: (z(sized(257, 9), 2 * N), sized(512, 16)), lambda: (z(501, N), N, 1))
