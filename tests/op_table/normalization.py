"""Batch, layer and group normalisation."""

from tests.op_table import FLOATS, Constant, Row, Uniform
from tests.op_table.pooling import after_convolution

WITH_HALF = (*FLOATS, "float16")
BATCHES = [(4, 19, 5, 3), (37, 5), (3, 2, 70), (2, 3, 2, 3, 4), (5, 1, 3, 3), (2, 300, 1, 3), (3, 2, 23, 21)]


def batch_sample(shape):
    channels = shape[1:2]
    return shape, Constant(channels), Constant(Uniform(channels, 0.5, 2)), channels, channels


def batch_norm_rows(name, function, **options):
    backends = {"batch_norm": "native", "batch_norm_backward": "native"}
    samples = [batch_sample(shape) for shape in BATCHES]
    return [
        Row(name, function, samples, WITH_HALF, backends=backends, **options),
        Row(
            f"{name}-after_convolution",
            lambda T, x, *rest: function(T, after_convolution(T, x), *rest),
            [sample for sample in samples if len(sample[0]) > 2],
            ("float32",),
            special=False,
            backends=backends,
        ),
    ]


def layer_norm(T, x, weight, bias):
    return T.nn.functional.layer_norm(x, weight.shape, weight, bias)


LAYERS = [((3, 5, 37), (37,), (37,)), ((4, 3, 5), (3, 5), (3, 5)), ((9,), (9,), (9,)), ((0, 4), (4,), (4,))]
GROUPS = [((2, 6, 5, 3), (6,), (6,)), ((3, 12), (12,), (12,)), ((1, 3, 7), (3,), (3,))]
NATIVE_LAYER_NORM = {"layer_norm": "native", "layer_norm_backward": "native"}

ROWS = [
    *batch_norm_rows(
        "batch_norm-training", lambda T, *a: T.nn.functional.batch_norm(*a, True, 0.3), special=False
    ),
    *batch_norm_rows("batch_norm-evaluation", lambda T, *a: T.nn.functional.batch_norm(*a), special=False),
    *batch_norm_rows(
        "batch_norm-bare", lambda T, x, *_: T.nn.functional.batch_norm(x, None, None, training=True, eps=0.1)
    ),
    *batch_norm_rows(
        "batch_norm-bare_evaluation", lambda T, *a: T.nn.functional.batch_norm(*a[:3]), special_gradients=True
    ),
    *batch_norm_rows(
        "batch_norm-parameters_only",
        lambda T, x, *rest: T.nn.functional.batch_norm(x.detach(), None, None, *rest[2:], True),
        special=False,
    ),
    Row("layer_norm", layer_norm, LAYERS, WITH_HALF, backends=NATIVE_LAYER_NORM),
    Row(
        "layer_norm-bare",
        lambda T, x: T.nn.functional.layer_norm(x, x.shape[-1:], eps=0.1),
        [((6, 19),), ((5, 1),)],
        special_gradients=True,
        backends=NATIVE_LAYER_NORM,
    ),
    Row(
        "layer_norm-weight_only",
        lambda T, x, weight, _: T.nn.functional.layer_norm(x, weight.shape, weight),
        LAYERS,
        backends=NATIVE_LAYER_NORM,
    ),
    Row(
        "layer_norm-bias_only",
        lambda T, x, _, bias: T.nn.functional.layer_norm(x, bias.shape, None, bias),
        LAYERS,
        order=1,
        backends=NATIVE_LAYER_NORM,
    ),
    Row(
        "layer_norm-frozen",
        layer_norm,
        [(shape, Constant(weight), Constant(bias)) for shape, weight, bias in LAYERS],
        backends=NATIVE_LAYER_NORM,
    ),
    Row(
        "layer_norm-parameters_only", layer_norm, [(Constant((4, 9)), (9,), (9,))], backends=NATIVE_LAYER_NORM
    ),
    Row(
        "rms_norm",
        lambda T, x, weight, _: T.nn.functional.rms_norm(x, weight.shape, weight),
        LAYERS,
        WITH_HALF,
        special=False,
        backends={"rms_norm": "native", "rms_norm_backward": "native"},
    ),
    Row(
        "rms_norm-bare",
        lambda T, x: T.rms_norm(x, x.shape[-1:], eps=0.1),
        [((6, 19),), ((5, 1),)],
        special=False,
    ),
    Row("group_norm", lambda T, x, *rest: T.nn.functional.group_norm(x, 3, *rest), GROUPS, special=False),
    Row("group_norm-bare", lambda T, x: T.nn.functional.group_norm(x, 2), [((2, 6, 5),), ((0, 4, 3),)]),
    Row(
        "group_norm-after_convolution",
        lambda T, x, *rest: T.nn.functional.group_norm(after_convolution(T, x), 3, *rest),
        GROUPS[:1],
        special=False,
    ),
]
