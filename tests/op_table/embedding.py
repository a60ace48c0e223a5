from tests.op_table import FLOATS, Row, indices

SAMPLES = [
    (indices(7, 4, 6), (7, 19)),
    (indices(300, 700).astype("int32"), (300, 130)),
    (indices(3), (3, 1)),
]


def embedding(**options):
    return lambda T, input, weight: T.nn.functional.embedding(input, weight, **options)


ROWS = [
    Row(
        "embedding",
        embedding(),
        SAMPLES,
        (*FLOATS, "float16", "int64"),
        backends={"embedding": "native", "embedding_backward": "native"},
    ),
    Row("embedding_of_nothing", embedding(), [(indices(3, 0, 2), (3, 4))], order=1),
    Row("embedding_padded", embedding(padding_idx=-2), SAMPLES, order=1),
    Row("embedding_by_frequency", embedding(scale_grad_by_freq=True), SAMPLES, order=1),
    Row("embedding_max_norm", embedding(max_norm=1.5, norm_type=3), SAMPLES, order=1, special=False),
]
