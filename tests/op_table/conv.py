from tests.op_table import FLOATS, Row


def row(name, variant, samples, backend="onednn", **options):
    family = name.replace("_transpose", "")
    return Row(
        f"{name}_{variant}",
        lambda T, *tensors: getattr(T.nn.functional, name)(*tensors, **options),
        samples,
        dtypes=(*FLOATS, "float16"),
        # Whether an infinite weight times padding is NaN differs between PyTorch's own kernels.
        special="padding" not in options and name == family,
        backends={name: backend, f"{family}_backward_weight": "onednn"},
    )


ROWS = [
    row(
        "conv1d",
        "plain",
        [((2, 3, 11), (5, 3, 3), (5,)), ((3, 7), (2, 3, 7)), ((0, 3, 5), (2, 3, 3), (2,))],
        "native",
    ),
    row("conv1d", "same", [((2, 3, 11), (5, 3, 5), (5,))], "native", padding="same", dilation=2),
    row("conv1d", "large", [((4, 9, 211), (11, 9, 5), (11,))], padding="same", dilation=2),
    row("conv2d", "plain", [((2, 9, 7, 6), (11, 9, 3, 2), (11,)), ((1, 5, 5), (4, 1, 1, 1))], "native"),
    row("conv2d", "large", [((3, 9, 17, 16), (11, 9, 3, 2), (11,))]),
    row(
        "conv2d",
        "large_strided",
        [((4, 7, 29, 28), (8, 7, 3, 3))],
        stride=(2, 3),
        padding=(1, 2),
        dilation=(1, 2),
    ),
    row(
        "conv2d",
        "strided",
        [((2, 3, 9, 8), (8, 3, 3, 3))],
        "native",
        stride=(2, 3),
        padding=(1, 2),
        dilation=(1, 2),
    ),
    row("conv2d", "grouped", [((1, 18, 4, 5), (27, 2, 2, 3)), ((2, 9, 6, 6), (9, 1, 3, 3), (9,))], groups=9),
    row("conv3d", "padded", [((2, 3, 4, 5, 6), (4, 3, 2, 3, 3), (4,))], stride=(1, 2, 1), padding=1),
    row(
        "conv_transpose1d",
        "strided",
        [((2, 3, 5), (3, 4, 3), (4,)), ((3, 5), (3, 4, 2)), ((0, 3, 5), (3, 4, 3), (4,))],
        stride=2,
        output_padding=1,
    ),
    row("conv_transpose2d", "grouped", [((2, 4, 5, 4), (4, 3, 4, 4), (6,))], stride=2, padding=1, groups=2),
    row("conv_transpose3d", "dilated", [((1, 2, 3, 3, 4), (2, 3, 2, 2, 2), (3,))], dilation=2),
]
# With a bias in half precision, the product stays in float32 until that is added.
ROWS += [
    Row(
        f"conv_transpose{rank}d_half",
        lambda T, *tensors, rank=rank: getattr(T.nn.functional, f"conv_transpose{rank}d")(*tensors),
        [((1, 2, *[3] * rank), (2, 3, *[2] * rank), (3,))],
        ("float16",),
    )
    for rank in (1, 2, 3)
]
