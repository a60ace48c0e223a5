"""Cases for `nn.functional` and the layers of `nn`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cases.table import (
    M,
    N,
    Sample,
    T,
    b,
    c,
    cases,
    d,
    f,
    find,
    group,
    h,
    i,
    idiom,
    leaf,
    prepared,
    rare,
    sized,
)

nn = T.nn


def layers(names: str, *samples: Sample, inputs: int = 1) -> None:
    """A sample's first `inputs` arguments go to the layer, and the others to its constructor."""

    def built(kind: Any, sample: Sample) -> tuple[Any, ...]:
        given = sample()
        layer = prepared(kind(*given[inputs:]))
        return layer.double() if given[0].dtype is T.float64 else layer, *given[:inputs]

    for name in (f"nn.{each}" for each in names.split()):
        if kind := find(name):
            idiom(
                name,
                nn.Module.__call__,
                *samples,
                around=lambda sample, kind=kind: partial(built, kind, sample),
            )


def both(functions: str, classes: str, *samples: Sample, inputs: int = 1) -> None:
    """Functions, and layers whose settings are the functions' further arguments."""
    cases(functions, *samples, prefix="F.")
    layers(classes, *samples, inputs=inputs)


group("activations")
both(
    """
    celu elu gelu glu gumbel_softmax hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish
    normalize relu relu6 rrelu selu silu softplus softshrink softsign tanhshrink dropout
    """,
    """
    AlphaDropout CELU Dropout ELU Flatten GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity
    LeakyReLU LogSigmoid Mish PReLU RReLU ReLU ReLU6 SELU Sequential SiLU Sigmoid Softplus Softshrink Softsign
    Tanh Tanhshrink
    """,
    lambda: (f(N, N),),
    lambda: (d(M // 2, 2),),
)
both("softmin", "LogSoftmax Softmax Softmin", lambda: (f(N, N), 1), lambda: (d(M // 2, 2), 0))
cases("prelu", lambda: (f(N, N), f(N)), lambda: (d(M // 2, 2), d(1)))
cases("F.alpha_dropout F.feature_alpha_dropout", lambda: (f(N, N), 0.5, True), lambda: (d(M, 1), 0.5, True))
layers("Threshold", lambda: (f(N, N), 0.5, 0), lambda: (d(M, 1), 0.5, 0))
layers("Add Div Mul Sub", lambda: (f(N, N), f(N, N)), lambda: (f(N, 1), f(N)), inputs=2)
layers("MultiOut", lambda: (f(N, N), 2), lambda: (f(N, N), 9))
layers("Reshape", lambda: (f(N, N), (M,)), lambda: (f(M), (M // 2, 2)))
layers("Unflatten", lambda: (f(M), 0, (N, N)), lambda: (f(M), 0, (M // 2, 2)))

# For each rank: a batch of images, and one large image with the side of a window that spans much of it.
B, C = sized((N // 125, 32), (2, 4))
IMAGES = {rank: (B, C, *[side] * rank) for rank, side in enumerate(sized((4000, 62, 16), (30, 10, 6)), 1)}
LARGE = {1: ((1, 2, 20 * N), 2 * N), 2: ((1, 2, 250, 250), 40), 3: ((1, 2, 36, 36, 36), 10)}


def _windows(rank: int) -> None:
    images, (large, side) = IMAGES[rank], LARGE[rank]
    group("pooling")
    plain = lambda: (f(*images),), lambda: (d(1, 2, M // 2, *[1] * (rank - 1)),)
    sliding = lambda: (f(*images), 2), lambda: (f(*large), side, 1), lambda: (d(*large), side, 1)
    both(f"avg_pool{rank}d max_pool{rank}d", f"AvgPool{rank}d MaxPool{rank}d", *sliding)
    both(f"lp_pool{rank}d", f"LPPool{rank}d", lambda: (f(*images), 2, 2), lambda: (f(*large), 2, side, 1))
    crossed = (N, *[1] * (rank - 1)), (*[1] * (rank - 1), N)
    both(
        f"adaptive_avg_pool{rank}d adaptive_max_pool{rank}d",
        f"AdaptiveAvgPool{rank}d AdaptiveMaxPool{rank}d",
        lambda: (f(*images), 3),
        lambda: (d(*large), large[-1] - 1),
        lambda: (d(1, 8, *crossed[0]), crossed[1]),
        lambda: (d(1, 8, *crossed[1]), crossed[0]),
    )
    both(
        f"max_unpool{rank}d",
        f"MaxUnpool{rank}d",
        lambda: (f(*images), i(9, *images), 2),
        lambda: (f(1, 2, *[9] * rank), i(9, 1, 2, *[9] * rank), side),
        inputs=2,
    )
    if rank > 1:
        both(
            f"fractional_max_pool{rank}d fractional_max_pool{rank}d_with_indices",
            f"FractionalMaxPool{rank}d",
            lambda: (f(*images), 2, sized(9, 3)),
            lambda: (f(*large), side // 2, large[-1] // 2),
        )
    indexed = f"max_pool{rank}d_with_indices adaptive_max_pool{rank}d_with_indices"
    cases(indexed, rare(lambda: (f(*images), 2)), prefix="F.")
    group("activations")
    both(f"dropout{rank}d", f"Dropout{rank}d FeatureAlphaDropout", *plain)
    group("convolutions")
    cases(
        f"conv{rank}d conv_transpose{rank}d",
        *(lambda kind=kind: (kind(*images), kind(C, C, *[3] * rank)) for kind in (f, d)),
        *(lambda kind=kind: (kind(*large), kind(2, 2, *[side] * rank)) for kind in (f, d)),
    )
    cases(
        f"conv{rank}d",
        lambda: (f(*images), f(C, 1, *[3] * rank), None, 1, 1, 1, C),
        lambda: (f(*images), f(C, 1, *[7] * rank), None, 1, 3, 1, C),
        lambda: (h(*large), h(2, 2, *[side] * rank)),
    )
    layers(
        f"Conv{rank}d ConvTranspose{rank}d", lambda: (f(*images), C, C, 3), lambda: (f(*large), 2, 2, side)
    )
    layers(
        f"LazyConv{rank}d LazyConvTranspose{rank}d",
        rare(lambda: (f(*images), C, 3)),
        lambda: (f(*large), 2, side),
    )
    group("normalization")
    layers(
        f"BatchNorm{rank}d InstanceNorm{rank}d SyncBatchNorm",
        lambda: (f(*images), C),
        lambda: (d(*large), 2),
    )
    layers(f"LazyBatchNorm{rank}d LazyInstanceNorm{rank}d", rare(lambda: (f(*images),)), plain[1])
    group("shapes")
    pads = lambda: (f(*images), 1), lambda: (f(*large), large[-1] - 1)
    layers(f"CircularPad{rank}d ReflectionPad{rank}d ReplicationPad{rank}d ZeroPad{rank}d", *pads)
    layers(f"ConstantPad{rank}d", lambda: (f(*images), 1, 0.0), lambda: (f(*large), large[-1], 0.0))
    group("resampling")
    mode = ("linear", "bilinear", "trilinear")[rank - 1]
    both(
        "interpolate upsample",
        "Upsample",
        lambda: (f(*images), None, 1.5, mode),
        lambda: (f(1, 8, *crossed[0]), crossed[1], None, mode),
        lambda: (d(1, 8, *crossed[0]), crossed[1], None, mode),
    )


for _rank in IMAGES:
    _windows(_rank)

IMAGE = IMAGES[2]
both(
    "upsample_bilinear upsample_nearest",
    "UpsamplingBilinear2d UpsamplingNearest2d",
    lambda: (f(*IMAGE), sized(100, 16)),
    lambda: (f(1, 1, 2, 2), N),
)
cases(
    "F.interpolate",
    lambda: (f(1, 3, N, N), N // 3, {"mode": "bicubic", "antialias": True}),
    lambda: (f(1, 1, N, N), 2, {"mode": "bicubic", "antialias": True}),
    lambda: (f(1, 1, N, N), 7, None, "area"),
)
cases(
    "conv2d",
    rare(lambda: (f(2, 16, 50, 50), f(16, 16, 3, 3), None, 1, N, N)),
    lambda: (f(2, 16, 50, 50), f(16, 16, 3, 3), None, 500, N),
    lambda: (f(4, 1024, 16, 16), f(1024, 2, 3, 3), None, 1, 1, 1, 512),
)
cases(
    "F.scaled_mm",
    rare(
        lambda: (
            c(N, N).to(T.float8_e4m3fn),
            c(N, N).to(T.float8_e4m3fn).T,
            c(1),
            find("F.ScalingType.TensorWise"),
        )
    ),
    call=lambda function, left, right, *scaling: function(left, right, *scaling, *scaling),
)
cases("F.conv_tbc", rare(lambda: (f(N, 8, 16), f(3, 16, 16), f(16))))
cases("F.embedding_bag", rare(lambda: (i(N, 100, N), c(N, 200), {"max_norm": 1.0})))
group("shapes")
cases("F.pad", lambda: (f(*IMAGE), (1, 1)), lambda: (f(1, 1, 2), (M, 0), "replicate"))
both(
    "unfold",
    "Unfold",
    lambda: (f(B, 4, *IMAGE[2:]), 3),
    lambda: (f(1, 1, 64, 64), 32),
    lambda: (f(1, 1, 1, 2 * N), (1, N)),
)
both(
    "fold",
    "Fold",
    lambda: (f(B, 36, (IMAGE[2] - 2) ** 2), IMAGE[2], 3),
    lambda: (f(1, 1024, 33 * 33), 64, 32),
)
both(
    "pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle",
    "ChannelShuffle PixelShuffle PixelUnshuffle",
    lambda: (f(*IMAGE), 2),
    lambda: (f(1, 1024, 32, 32), 32),
)
group("activations")
layers("Softmax2d", lambda: (f(*IMAGE),), lambda: (d(1, M, 1, 1),))
group("resampling")
cases(
    "F.grid_sample",
    lambda: (f(*IMAGE), f(B, *IMAGE[2:], 2)),
    lambda: (f(8, 32, 2, 2), f(8, 64, 64, 2), "bicubic"),
    lambda: (f(1, 1, 64, 64, 64), f(1, 64, 64, 64, 3)),
    lambda: (c(1, 1, 512, 512).expand(100, -1, -1, -1), f(100, 9, 9, 2)),
)
cases(
    "F.affine_grid",
    lambda: (f(B, 2, 3), (B, 1, *sized((256, 256), (8, 8)))),
    lambda: (f(100 * N, 2, 3), (100 * N, 1, 2, 2)),
)

group("normalization")
cases(
    "F.batch_norm",
    lambda: (f(*IMAGE), None, None, f(C), f(C), True),
    lambda: (d(2, M), None, None, d(M), d(M), True),
)
cases("F.instance_norm", lambda: (f(*IMAGE),), lambda: (d(N, 500, 2),))
cases("group_norm", lambda: (f(*IMAGE), 4, f(C), f(C)), lambda: (f(2, M), 2, f(M), f(M)))
layers("GroupNorm", lambda: (f(*IMAGE), 4, C), lambda: (f(2, M), 2, M))
both(
    "layer_norm rms_norm",
    "LayerNorm RMSNorm",
    lambda: (f(N, N), (N,)),
    lambda: (f(M // 2, 2), (2,)),
    lambda: (d(1, M), (M,)),
)
both("local_response_norm", "LocalResponseNorm", lambda: (f(*IMAGE), 5), lambda: (f(1, N, 100), 500))

group("products")
cases("F.linear", lambda: (f(N, N), f(N, N), f(N)), lambda: (f(100 * N, 1, 2), f(9, 2), f(9)))
layers("Linear", lambda: (f(N, N), N, N), lambda: (f(1, M), M, 2))
layers("LazyLinear", rare(lambda: (f(N, N), N)), lambda: (f(1, M), 2))
layers(
    "Bilinear",
    lambda: (f(N, N // 7), f(N, N // 7), N // 7, N // 7, 2),
    lambda: (f(2 * N, 100), f(2 * N, 100), 100, 100, 100),
    inputs=2,
)
layers(
    "CosineSimilarity PairwiseDistance",
    lambda: (f(N, N), f(N, N), 1),
    lambda: (f(400, 1, 200), f(1, 400, 200), 2),
    inputs=2,
)
group("indexing")
cases("F.one_hot", lambda: (i(N, N), N), lambda: (i(2, M), 2))
cases("F.embedding", lambda: (i(N, N), f(N, N)), lambda: (i(9, M), d(9, 2)), lambda: (i(M, 9), f(M, 2)))
layers("Embedding", lambda: (i(N, N), N, N), lambda: (i(9, M), 9, 2))
layers("EmbeddingBag", lambda: (i(N, N, 2), N, N), lambda: (i(N, 100, N), N, 200))
for _mode in ("sum", "mean", "max"):
    cases(
        "F.embedding_bag",
        lambda mode=_mode: (i(N, N, 2), f(N, N), {"mode": mode}),
        lambda mode=_mode: (i(N, 100, N), f(N, 200), {"mode": mode}),
        lambda mode=_mode: (i(N, 2 * N), f(N, 20), T.arange(N), {"mode": mode}),
    )
cases(
    "F.embedding_bag",
    rare(lambda: (i(N, 100, N), f(N, 200), {"mode": "sum", "per_sample_weights": f(100, N)})),
)


def heads(make: Callable[..., Any], *shape: int) -> list[Any]:
    return [make(*shape) for _ in range(3)]


group("sequences")
LONG, SHORT = (1, 4, 2 * N, 16), sized((100, 12, 256), (6, 2, 16))
WIDTH = SHORT[-1]
cases(
    "F.scaled_dot_product_attention",
    lambda: heads(f, *sized((8, 8, 100, 64), (2, 2, 6, 8))),
    lambda: (*heads(f, *LONG), {"is_causal": True}),
    lambda: (*heads(h, *LONG), b(2 * N)),
    lambda: (*heads(f, *LONG), b(2 * N).expand(1, 4, 2 * N, -1)),
    lambda: (*heads(f, *LONG), c(2 * N, 1)),
    lambda: (*heads(f, *LONG), None, 0.1),
    lambda: (*heads(f, *LONG), f(2 * N)),
    lambda: heads(d, *LONG),
    lambda: (*heads(f, 4, 4, 2, 500, 16), c(500, 500)),
    lambda: (*heads(f, 4, 4, 2, 500, 16), c(4, 1, 1, 1, 500)),
    lambda: (f(1, 64, 1, 64), f(1, 1, 5 * N, 64), f(1, 1, 5 * N, 64), {"enable_gqa": True}),
    lambda: (f(64, 2, 1, 64), f(1, 2, 2 * N, 64), f(1, 2, 2 * N, 64)),
)


def attended(sequence: Any, **options: Any) -> tuple[Any, ...]:
    size = sequence.shape[-1]
    weights = f(3 * size, size), f(3 * size), None, None, False, 0.0, f(size, size), f(size)
    return sequence, sequence, sequence, size, 4, *weights, {"need_weights": False, **options}


cases(
    "F.multi_head_attention_forward",
    lambda: attended(f(*SHORT)),
    lambda: attended(f(2 * N, 2, 64), key_padding_mask=b(2, 2 * N)),
    lambda: attended(f(N, 16, 16), key_padding_mask=b(16, N), attn_mask=b(N, N)),
    lambda: attended(f(N, 2, 64), need_weights=True),
)
layers(
    "MultiheadAttention",
    lambda: (*heads(f, *SHORT), WIDTH, 4),
    lambda: (*heads(f, N, 1, 64), 64, 4),
    inputs=3,
)
layers("TransformerEncoderLayer", lambda: (f(*SHORT), WIDTH, 4, WIDTH), lambda: (f(2 * N, 1, 64), 64, 4, 64))
layers(
    "TransformerEncoder",
    lambda: (f(*SHORT), nn.TransformerEncoderLayer(WIDTH, 4, WIDTH), 1),
    lambda: (f(2 * N, 1, 64), nn.TransformerEncoderLayer(64, 4, 64), 1),
)
SHORT_PAIR, LONG_PAIR = lambda: (f(*SHORT), f(*SHORT)), lambda: (f(2 * N, 1, 64), f(2 * N, 1, 64))
layers(
    "TransformerDecoderLayer",
    lambda: (*SHORT_PAIR(), WIDTH, 4, WIDTH),
    lambda: (*LONG_PAIR(), 64, 4, 64),
    inputs=2,
)
layers(
    "TransformerDecoder",
    lambda: (*SHORT_PAIR(), nn.TransformerDecoderLayer(WIDTH, 4, WIDTH), 1),
    lambda: (*LONG_PAIR(), nn.TransformerDecoderLayer(64, 4, 64), 1),
    inputs=2,
)
layers(
    "Transformer",
    lambda: (*SHORT_PAIR(), WIDTH, 4, 1, 1, WIDTH),
    lambda: (*LONG_PAIR(), 64, 4, 1, 1, 64),
    inputs=2,
)
STEPS, ROWS, STATE = sized((50, 32, 128), (5, 3, 16))
layers(
    "GRU LSTM RNN SimpleRNN",
    lambda: (f(STEPS, ROWS, STATE), STATE, STATE),
    lambda: (f(N, 1, 2), 2, 256),
    lambda: (d(300, 1, 2), 2, 256),
)
layers("GRUCell LSTMCell RNNCell", lambda: (f(N // 2, N // 2), N // 2, N // 2), lambda: (f(100 * N, 2), 2, 2))


def recurrent_functions(name: str, gates: int) -> None:
    def operands(*leading: int) -> tuple[Any, ...]:
        state = (f(*leading, STATE), f(*leading, STATE)) if name == "lstm" else f(*leading, STATE)
        return state, *(leaf((c(gates * STATE, STATE) - 0.5) / STATE) for _ in range(2))

    cases(f"{name}_cell", lambda: (f(N, STATE), *operands(N)))
    cases(
        name,
        lambda: (f(STEPS, ROWS, STATE), *operands(1, ROWS)),
        call=lambda run, input, state, *weights: run(
            input, state, weights, False, 1, 0.0, True, False, False
        ),
    )


for name, gates in (("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4)):
    recurrent_functions(name, gates)

group("losses")
PAIRS = lambda: (f(N, N), c(N, N)), lambda: (d(M // 2, 2), c(M // 2, 2, dtype=T.float64))
both(
    """
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss huber_loss kl_div
    l1_loss mse_loss multilabel_soft_margin_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
    """,
    """
    BCELoss BCEWithLogitsLoss CrossEntropyLoss HingeEmbeddingLoss HuberLoss KLDivLoss L1Loss MSELoss
    MultiLabelSoftMarginLoss PoissonNLLLoss SmoothL1Loss SoftMarginLoss
    """,
    *PAIRS,
    inputs=2,
)
both(
    "cross_entropy multi_margin_loss nll_loss",
    "CrossEntropyLoss MultiMarginLoss NLLLoss",
    lambda: (f(N, N), i(N, N)),
    lambda: (d(2, M), i(M, 2)),
    lambda: (f(M // 2, 2), i(2, M // 2)),
    inputs=2,
)
cases("F.cross_entropy", lambda: (f(*IMAGE), i(C, B, *IMAGE[2:]), c(C), {"label_smoothing": 0.1}))
both(
    "multilabel_margin_loss",
    "MultiLabelMarginLoss",
    lambda: (f(M // 20, 10), i(10, M // 20, 10)),
    lambda: (f(4, 2 * N), i(2 * N, 4, 2 * N)),
    inputs=2,
)
both(
    "gaussian_nll_loss margin_ranking_loss triplet_margin_loss triplet_margin_with_distance_loss",
    "GaussianNLLLoss MarginRankingLoss TripletMarginLoss TripletMarginWithDistanceLoss",
    lambda: heads(f, N, N),
    lambda: heads(d, M // 2, 2),
    inputs=3,
)
both(
    "cosine_embedding_loss",
    "CosineEmbeddingLoss",
    lambda: (f(N, N), f(N, N), c(N)),
    lambda: (f(M, 2), f(M, 2), c(M)),
    inputs=3,
)
both(
    "ctc_loss",
    "CTCLoss",
    lambda: (leaf(c(STEPS, 10, N).log_softmax(2)), i(9, 10, STEPS // 2) + 1, [STEPS] * 10, [STEPS // 2] * 10),
    lambda: (f(N, 4, 30), i(9, 4, 400) + 1, [N] * 4, [400] * 4),
    inputs=4,
)
cases(
    "F.linear_cross_entropy",
    lambda: (f(N, N), f(N, N), i(N, N)),
    lambda: (f(2 * N, 32), f(10 * N, 32), i(N, 2 * N)),
)
layers(
    "LinearCrossEntropyLoss",
    lambda: (f(N, N), i(N, N), N, N),
    lambda: (f(2 * N, 32), i(N, 2 * N), 32, 10 * N),
    inputs=2,
)
layers(
    "AdaptiveLogSoftmaxWithLoss",
    lambda: (f(N, N), i(N, N), N, N, [N // 4]),
    lambda: (f(N, 64), i(N, N), 64, 100 * N, [N, 10 * N]),
    inputs=2,
)
