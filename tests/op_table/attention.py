import numpy as np

from tests.op_table import FLOATS, Constant, Row, mask

NATIVE = {"attention": "native", "attention_backward": "native"}


def shapes(batch, queries, keys, features, value_features=None):
    return (*batch, queries, features), (*batch, keys, features), (*batch, keys, value_features or features)


def attend(**options):
    return lambda T, *tensors: T.nn.functional.scaled_dot_product_attention(*tensors, **options)


def without_gradient(**options):
    return lambda T, *tensors: attend(**options)(T, *(each.detach() for each in tensors))


def from_one_projection(T, x):
    q, k, v = (part.view(2, 70, 3, 8).transpose(1, 2) for part in x.contiguous().split(24, dim=2))
    return attend(is_causal=True)(T, q, k, v).transpose(1, 2).view(2, 70, 24)


PLAIN = [
    shapes((2, 3), 5, 7, 4),
    shapes((1, 2), 131, 150, 19, 33),
    shapes((2, 1), 150, 67, 32),
    shapes((1, 1), 1, 1, 1),
    shapes((3,), 17, 64, 8),
    shapes((), 4, 6, 3),
    shapes((2, 1, 2), 3, 5, 4),
    ((2, 3, 4, 5), (3, 6, 5), (2, 1, 6, 2)),
]
FEW = [shapes((2, 3), 1, 77, 19, 21), shapes((1, 2), 3, 300, 64), shapes((1, 1), 2, 1, 3)]
EMPTY = [shapes((0, 2), 3, 4, 5), shapes((1, 2), 0, 4, 5), shapes((1, 2), 3, 0, 5)]
LONG = shapes((2, 2), 70, 133, 6)
BLIND = mask(70, 133) & (np.arange(70)[:, None] % 3 > 0)
LATE = np.arange(133) > np.array([100, 3]).reshape(2, 1, 1, 1)
MASKS = [BLIND, LATE, mask(2, 1, 70, 1), Constant((2, 70, 133))]
MASKED = [(*LONG, each) for each in MASKS]
GROUPED = [((2, 6, 67, 5), (2, 2, 9, 5), (2, 2, 9, 3)), ((1, 4, 1, 5), (1, 2, 9, 5), (1, 1, 9, 5))]
FEW_MASKED = [(*FEW[0], mask(2, 3, 1, 1) & mask(77)), (*FEW[1], Constant((3, 300)))]

ROWS = [
    Row("plain", attend(), PLAIN, (*FLOATS, "float16"), order=1, special=False, backends=NATIVE),
    Row("causal", attend(is_causal=True, scale=0.7), PLAIN, order=1, special=False, backends=NATIVE),
    Row("masked", attend(), MASKED, order=1, special=False, backends=NATIVE),
    Row("learned_mask", attend(), [(*PLAIN[0], (3, 5, 7))], special=False),
    Row("grouped", attend(enable_gqa=True), GROUPED, order=1, special=False, backends=NATIVE),
    Row("one_projection", from_one_projection, [((2, 70, 72),)], order=1, special=False, backends=NATIVE),
    Row("few_queries", without_gradient(), FEW + FEW_MASKED, special=False, backends={"attention": "native"}),
    Row(
        "few_causal_grouped", without_gradient(is_causal=True, enable_gqa=True), FEW + GROUPED, special=False
    ),
    Row("empty", attend(), EMPTY, order=1, special=False),
]
