"""Cases for products, convolutions, pooling, norms, attention, recurrences and losses."""

import math

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import nn
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.quantization import QuantizedConv, QuantizedLinear
from tests.fuzz.cases import Poison, case

_FAR = 4, 7, 9, 16, 30, 100, 2**10, 2**12, 2**16, 2**20, 2**24, 2**28, 2**31 - 1, 2**31, 2**32 + 1, 2**62


@case("matrices", "batches", "small", "decoding", poison=Poison.PLACES)
def matmul(kind, draw):
    most = 300 if kind == "matrices" else 70
    rows, depth, columns = (draw.size(most) for _ in range(3))
    rows, depth = (draw.size(4), draw.size(700)) if kind == "decoding" else (rows, depth)
    rows, columns = (draw.size(40), draw.size(40)) if kind == "small" else (rows, columns)
    batched = kind in ("batches", "decoding") or (kind == "small" and draw.chance())
    batch = draw.shape(draw.pick(1, 2, 3, 11), 12) if batched else ()
    left, right = (
        tuple(size if draw.chance(0.8) else 1 for size in batch)[draw.pick(0, 0, 1) :] for _ in "lr"
    )
    left = (depth,) if draw.chance(0.1) else (*left, rows, depth)
    right = (depth,) if draw.chance(0.1) else (*right, depth, columns)
    return draw.tensor(left) @ draw.tensor(right)


@case(ef.bfloat16, ef.float16, poison=Poison.PLACES)
def scaled_product(dtype, draw):
    draw.dtype, (batch, rows, depth, columns) = dtype, (draw.size(most) for most in (4, 90, 90, 90))
    shapes = (draw.pick(1, rows), columns), (batch, rows, depth), (batch, depth, columns)
    return ef.baddbmm(*map(draw.tensor, shapes), beta=draw.pick(0, 1, 0.5), alpha=draw.pick(1, 0.3))


@case("tiny", "small", "large", poison=Poison.PLACES)
def linear(kind, draw):
    if kind != "large":
        most = 200 if kind == "small" else 40
        rows, inputs, outputs = draw.shape(draw.randint(0, 3), most // 2), draw.size(200), draw.size(most)
    else:
        rows, inputs, outputs = (
            (draw.size(600, 255),),
            draw.size(draw.pick(260, 1100), 127),
            draw.size(300, 127),
        )
    bias = draw.maybe(draw.pick((outputs,), (outputs,), (1,), (*rows, outputs), (*rows, 1)))
    return F.linear(draw.tensor((*rows, inputs)), draw.tensor((outputs, inputs)), bias)


@case(ef.float32, ef.bfloat16, ef.float16, poison=Poison.PLACES)
def blocked_product(dtype, draw):
    draw.dtype, (rows, depth, columns) = dtype, (draw.size(most, 9) for most in (300, 1200, 300))
    return draw.tensor((rows, depth)) @ draw.tensor((columns, depth)).T


@case(ef.float32, ef.bfloat16, ef.float16, poison=Poison.PLACES)
def few_rows(dtype, draw):
    draw.dtype, rows = dtype, draw.shape(draw.randint(0, 2), draw.pick(3, 11))
    inputs, outputs = draw.pick(
        (draw.size(4500, 16), draw.size(120, 16)), (draw.size(99, 16), draw.size(3500, 16))
    )
    input = draw.tensor((*rows, inputs))
    if draw.chance(0.3):
        return input @ (draw.tensor((inputs, outputs)) if draw.chance() else draw.tensor((outputs, inputs)).T)
    weight = draw.tensor((outputs, inputs)) if draw.chance() else draw.tensor((inputs, outputs)).T
    return F.linear(input, weight, draw.maybe(draw.pick((outputs,), (1,), (*rows, outputs), (*rows, 1))))


@case(poison=Poison.PLACES)
def pinned_factor(draw):
    """Backward checks the hash of a saved value whose address was given out."""
    left, right = (draw.tensor((draw.size(draw.pick(40, 90000)),)) for _ in "lr")
    left.data_ptr(), right.data_ptr()
    return left * left, right * right


def _image(draw, rank, channels, least=1, most=None):
    most = most or (0, 130, 20, 8)[rank]
    return draw.tensor((draw.size(4), channels, *(draw.size(most, least) for _ in range(rank))))


def _convolve(draw, transposed, x, outputs, kernel, groups, stride, padding, dilation):
    rank, inputs = len(kernel), x.shape[1]
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    weight, bias = draw.tensor((*channels, *kernel)), draw.maybe((outputs,))
    groups = draw.integer(groups)
    if transposed:
        extra = tuple(draw.integer(0, max(step, gap) - 1) for step, gap in zip(stride, dilation))
        return getattr(F, f"conv_transpose{rank}d")(x, weight, bias, stride, padding, extra, groups, dilation)
    padding = "same" if set(stride) == {1} and draw.chance(0.15) else padding
    return getattr(F, f"conv{rank}d")(x, weight, bias, stride, padding, dilation, groups)


def _geometry(draw, rank):
    usual = (1, 1, 2, 3, 5), (0, 0, 1, 2, 5), (1, 1, 1, 2, 3)
    return [draw.integers(rank, *each) for each in usual]


def _far_geometry(draw, rank):
    """Strides, paddings and dilations that are large, yet mostly leave a small result."""
    far = draw.pick(*_FAR)
    large = [(far, 0, 1), (far, far, 1), (far, far, far), (1, far, far), (2, far, far), (1, 0, far)]
    large += [(far, 1, 2), (1, min(far, 40), 1)]
    axes = [draw.choice(large)] + [
        draw.choice([*large, *[(1, 1, 1), (2, 0, 1)] * 4]) for _ in range(rank - 1)
    ]
    return draw.note(list(zip(*draw.sample(axes, rank))))


RANKS_BOTH_WAYS = [(rank, transposed) for rank in (1, 2, 3) for transposed in (False, True)]


@case(*RANKS_BOTH_WAYS, poison=Poison.SPREADS)
def convolution(variant, draw):
    (rank, transposed), groups = variant, draw.pick(1, 1, 1, 2, 3, 8)
    inputs, outputs = (groups * draw.size(70 // groups if rank < 3 else 34 // groups) for _ in "io")
    kernel = (1,) * rank if draw.chance(0.25) else tuple(draw.size(7 - rank) for _ in range(rank))
    x = _image(draw, rank, inputs, draw.pick(1, 5))
    return _convolve(draw, transposed, x, outputs, kernel, groups, *_geometry(draw, rank))


@case(1, 2, poison=Poison.SPREADS)
def heavy_convolution(rank, draw):
    """The weight is larger than the image."""
    kernel = (1,) * rank if draw.chance(0.4) else tuple(draw.size(3) for _ in range(rank))
    x = _image(draw, rank, draw.size(300, 16), 1, (0, 70, 9)[rank])
    return _convolve(draw, False, x, draw.size(130, 16), kernel, 1, *_geometry(draw, rank))


@case(1, 2, poison=Poison.SPREADS)
def small_convolution(rank, draw):
    kernel, geometry = tuple(draw.size(4) for _ in range(rank)), _geometry(draw, rank)
    x = _image(draw, rank, draw.size(5), draw.pick(1, 5), (0, 70, 12)[rank])
    return _convolve(draw, False, x, draw.size(11), kernel, 1, *geometry)


@case(1, 2, 3, poison=Poison.SPREADS)
def unrounded_convolution(rank, draw):
    draw.dtype = ef.bfloat16
    return convolution((rank, True), draw)


@case(*RANKS_BOTH_WAYS[:4], poison=Poison.SPREADS)
def depthwise(variant, draw):
    (rank, transposed), channels = variant, draw.size(130, 8) or 8
    kernel = (draw.pick(3, 3, 5),) * rank if draw.chance() else tuple(draw.size(7) for _ in range(rank))
    x = _image(draw, rank, channels, draw.pick(1, 7))
    return _convolve(draw, transposed, x, channels, kernel, channels, *_geometry(draw, rank))


@case(*RANKS_BOTH_WAYS, poison=Poison.SPREADS)
def float64_convolution(variant, draw):
    draw.dtype = ef.float64
    return convolution(variant, draw)


@case(*RANKS_BOTH_WAYS, poison=Poison.SPREADS)
def wide_float64_convolution(variant, draw):
    """Too many channels for the direct method."""
    (rank, transposed), draw.dtype = variant, ef.float64
    x, kernel = _image(draw, rank, draw.size(60, 48), 4), tuple(draw.size(2) for _ in range(rank))
    return _convolve(draw, transposed, x, draw.size(60, 48), kernel, 1, *_geometry(draw, rank))


@case(*RANKS_BOTH_WAYS, poison=Poison.SPREADS)
def direct_convolution(variant, draw):
    (rank, transposed), groups = variant, draw.pick(1, 1, 2, 5)
    depthwise_3d = rank == 3 and groups > 1 and draw.chance()
    draw.dtype = ef.float32 if depthwise_3d else ef.float64
    inputs, outputs = (groups * (1 if depthwise_3d else draw.size(5)) for _ in "io")
    kernel, x = tuple(draw.size(4) for _ in range(rank)), _image(draw, rank, inputs, draw.pick(1, 5))
    return _convolve(draw, transposed, x, outputs, kernel, groups, *_geometry(draw, rank))


@case("forward", "transposed", "int8", poison=Poison.SPREADS)
def far_convolution(kind, draw):
    rank, groups = draw.pick(1, 2, 2, 3), draw.pick(1, 1, 2, 16)
    inputs, outputs = (groups * draw.size(max(34 // groups // rank, 1)) for _ in "io")
    kernel, geometry = tuple(draw.size(3) for _ in range(rank)), _far_geometry(draw, rank)
    if kind == "int8":
        return _quantized_convolution(draw, inputs, outputs, kernel, geometry, groups)
    draw.dtype = draw.pick(ef.float32, ef.float32, ef.bfloat16)
    x = _image(draw, rank, inputs, most=(0, 40, 9, 4)[rank])
    return _convolve(draw, kind == "transposed", x, outputs, kernel, groups, *geometry)


@case(poison=Poison.SPREADS)
def pinned_filter(draw):
    """Its packed form is kept, and checked against a fingerprint."""
    x, weight = _image(draw, 2, 16, 20, 30), draw.tensor((16, 16, 3, 3), grad=False).contiguous()
    weight.data_ptr()
    with ef.no_grad():
        return [F.conv2d(x, weight) for _ in range(3)]


@case(elementwise=True)
def weighted_product(draw):
    shape = draw.shape()
    return weighted(draw.tensor(shape).relu(), draw.tensor(shape))


@case(1, 2, 3, poison=Poison.PLACES)
def global_pooling(rank, draw):
    x = _image(draw, rank, draw.size(40))
    return getattr(F, f"avg_pool{rank}d")(x, x.shape[2:]), getattr(F, f"adaptive_avg_pool{rank}d")(x, 1)


@case(1, 2, 3)
def ragged_pooling(rank, draw):
    """The last window is cut short, which oneDNN has no primitive for."""
    x = draw.tensor((draw.size(3), draw.size(70), *(2 * draw.size(4, 2) for _ in range(rank))))
    return getattr(F, f"avg_pool{rank}d")(x, 3, 2, 1, ceil_mode=True)


@case("max", "avg")
def far_pooling(kind, draw):
    rank = draw.pick(1, 2, 2, 3)
    x, sizes = _image(draw, rank, draw.size(34), most=9), (1, 2, 3, draw.pick(*_FAR), draw.pick(*_FAR))
    kernel, stride, dilation = (draw.note([draw.choice(sizes) for _ in range(rank)]) for _ in "ksd")
    options = {"dilation": dilation} if kind == "max" else {"count_include_pad": draw.chance()}
    options = draw.note({"ceil_mode": draw.chance(), **options})
    return getattr(F, f"{kind}_pool{rank}d")(x, kernel, stride, [size // 2 for size in kernel], **options)


@case("forward", "transposed", "inference", tolerance=1e-4, poison=Poison.PLACES)
def winograd(kind, draw):
    most, side = draw.pick((50, 34), (100, 17), (200, 8))
    x, outputs = _image(draw, 2, draw.size(most, 16), draw.pick(2, 7), side), draw.size(most, 16)
    padding = draw.integers(2, 0, 1, 1, 2, 3)
    channels = (x.shape[1], outputs) if kind == "transposed" else (outputs, x.shape[1])
    poisoned = draw.poisoned
    draw.poisoned &= padding == (0, 0)  # the reference skips the padding, and 0 times infinity is NaN
    weight, draw.poisoned = draw.tensor((*channels, 3, 3)), poisoned
    if kind != "inference":
        convolve = F.conv_transpose2d if kind == "transposed" else F.conv2d
        return convolve(x, weight, draw.maybe((outputs,)), 1, padding)
    with ef.no_grad():  # the last reads the filters that were kept
        return [F.conv2d(x, weight, padding=padding) for _ in range(3)]


@case(*((kind, rank) for kind in ("max", "avg") for rank in (1, 2, 3)))
def pooling(variant, draw):
    kind, rank = variant
    x = _image(draw, rank, draw.size(70), draw.pick(1, 6), draw.pick(None, (0, 3000, 40, 9)[rank]))
    kernel = draw.integers(rank, 1, 2, 2, 3, 3, 5, (0, 300, 17, 7)[rank])
    options = {
        "stride": None if draw.chance(0.2) else draw.integers(rank, 1, 2, 3, 7),
        "padding": tuple(draw.integer(0, min(size // 2, 1), size // 2) for size in kernel),
        "ceil_mode": draw.chance(),
    }
    if kind == "max":
        options |= {"dilation": draw.integers(rank, 1, 1, 2, 3), "return_indices": draw.chance(0.3)}
    else:
        options["count_include_pad"] = draw.chance()
        if rank > 1 and draw.chance(0.2):
            options["divisor_override"] = draw.integer(3, -2)
    return getattr(F, f"{kind}_pool{rank}d")(x, kernel, **draw.note(options))


@case(*((kind, rank) for kind in ("max", "avg") for rank in (1, 2, 3)))
def adaptive_pooling(variant, draw):
    kind, rank = variant
    x, size = _image(draw, rank, draw.size(70)), draw.integers(rank, 1, 1, 2, 3, 7, 11)
    return getattr(F, f"adaptive_{kind}_pool{rank}d")(x, size)


@case(1, 2, 3, poison=Poison.SPREADS)
def interpolation(rank, draw):
    x = _image(draw, rank, draw.size(40))
    smooth = ("linear", "bilinear", "trilinear")[rank - 1]
    options = {
        "mode": draw.pick("nearest", "nearest-exact", "area", smooth, "bicubic" if rank == 2 else smooth)
    }
    if options["mode"] in (smooth, "bicubic"):
        options |= {"align_corners": draw.chance(), "antialias": rank == 2 and draw.chance(0.3)}
    if draw.chance():
        return F.interpolate(x, scale_factor=draw.number(2.0, 0.5, 1.0, 1.7), **options)
    return F.interpolate(x, draw.integers(rank, 1, 2, 5, 16, 17), **options)


@case()
def interpolation_of_bytes(draw):
    x = (_image(draw, 2, draw.size(40)).detach().nan_to_num() * 99).clamp(0, 255).byte()
    mode = draw.pick("nearest", "bilinear", "bicubic", "lanczos")
    antialias = mode == "lanczos" or (mode != "nearest" and draw.chance())
    return F.interpolate(x, draw.integers(2, 1, 2, 5, 17, 300), mode=mode, antialias=antialias)


@case("training", "inference", tolerance=1e-4, poison=Poison.PLACES)
def batch_norm(kind, draw):
    x = draw.tensor(draw.shape(draw.randint(2, 5)))
    channels = x.shape[1:2]
    running = [draw.tensor(channels, positive=True, grad=False).clone() for _ in "mv"]
    running = running if kind == "inference" or draw.chance() else [None, None]
    affine = draw.maybe(channels), draw.maybe(channels)
    y = F.batch_norm(x, *running, *affine, kind == "training", draw.number(0.1), draw.number(1e-3, 0.1))
    return [y, *running]


@case(tolerance=1e-4, poison=Poison.PLACES)
def layer_norm(draw):
    x = draw.tensor(draw.shape(draw.randint(1, 4)))
    shape = x.shape[draw.randint(0, max(x.ndim - 1, 0)) :]
    return F.layer_norm(x, shape, draw.maybe(shape), draw.maybe(shape), draw.number(1e-3, 0.1))


@case(poison=Poison.PLACES)
def rms_norm(draw):
    x = draw.tensor(draw.shape(draw.randint(1, 4)), draw.pick(1, 1, 1e30))
    shape = x.shape[draw.randint(0, max(x.ndim - 1, 0)) :]
    return F.rms_norm(x, shape, draw.maybe(shape), draw.number(None, 0.1))


@case(tolerance=1e-4, poison=Poison.PLACES)
def group_norm(draw):
    groups = draw.size(9)
    channels = groups * draw.size(20)
    x = _image(draw, draw.randint(0, 3), channels, most=draw.pick(4, 18))
    affine = draw.maybe((channels,)), draw.maybe((channels,))
    return F.group_norm(x, draw.integer(groups), *affine, draw.number(1e-3, 0.1))


@case("plain", "transposed", poison=Poison.SPREADS)
def thin_convolution(kind, draw):
    kernel, (few, many) = (draw.size(7, 2), draw.size(7, 2)), (draw.size(6), draw.size(40, 16))
    inputs, outputs = (few, many) if kind == "plain" else (many, few)
    x = _image(draw, 2, inputs, max(kernel), draw.pick(12, 70))
    geometry = draw.integers(2, 1, 2), draw.integers(2, 0, 1), (1, 1)
    return _convolve(draw, kind == "transposed", x, outputs, kernel, 1, *geometry)


@case(elementwise=True, tolerance=1e-4)
def binary_cross_entropy(draw):
    shape = draw.shape()
    with ef.no_grad():  # in float64, so that every backend gets the same probabilities
        x, target = (draw.tensor(shape, draw.pick(1, 30)).double().sigmoid().to(draw.dtype) for _ in range(2))
    return F.binary_cross_entropy(x, target, reduction="none")


@case("blocks", "decoding", tolerance=5e-5, poison=Poison.SPREADS)
def attention(kind, draw):
    mask, masking = None, draw.pick("none", "causal", "bool", "float")
    draw.records &= kind == "blocks"
    draw.poisoned &= masking != "causal"  # the kernel skips unseen values that the reference reads
    batch, key_heads, group = draw.shape(draw.pick(0, 1, 1, 2), 3), draw.size(3), draw.pick(1, 1, 2)
    queries, keys, features = draw.size(140 if kind == "blocks" else 4), draw.size(140), draw.size(70)
    query = draw.tensor((*batch, key_heads * group, queries, features))
    key, value = (draw.tensor((*batch, key_heads, keys, each)) for each in (features, draw.size(70)))
    if masking in ("bool", "float"):
        shape = tuple(size if draw.chance(0.7) else 1 for size in (*query.shape[:-1], keys))
        mask = draw.tensor(shape, grad=draw.chance(0.1))
        mask = mask > draw.pick(-1, 1.5) if masking == "bool" else mask
        if masking == "bool" and draw.chance():
            mask[..., draw.pick(5, 60) :] = False
    dropout, scale = draw.number(0.0, 0.0, 0.3), draw.number(None, 0.2, cancels=True)
    draw.poisoned |= scale != scale  # NaN then reaches even a query that sees no key
    return F.scaled_dot_product_attention(
        query, key, value, mask, dropout, masking == "causal", scale=scale, enable_gqa=group > 1
    )


@case("tanh", "relu", "GRU", "LSTM", tolerance=5e-5, poison=Poison.SPREADS)
def recurrence(kind, draw):
    features, hidden, batch, steps = draw.size(20), draw.size(draw.pick(40, 270)), draw.size(66), draw.size(5)
    depth, directions = draw.pick(1, 1, 2), draw.pick(1, 2)
    options = {"bias": draw.chance(0.8), "batch_first": draw.chance(), "bidirectional": directions == 2}
    options |= {} if kind.isupper() else {"nonlinearity": kind}
    layer = getattr(nn, kind if kind.isupper() else "RNN")(features, hidden, depth, **draw.note(options))
    for name, each in list(layer.named_parameters()):
        delattr(layer, name)
        setattr(layer, name, draw.tensor(each.shape, 0.5 / math.sqrt(hidden)))
    x = draw.tensor((batch, steps, features) if options["batch_first"] else (steps, batch, features))
    state = [draw.tensor((depth * directions, batch, hidden)) for _ in range(1 + (kind == "LSTM"))]
    state = None if draw.chance(0.2) else tuple(state) if kind == "LSTM" else state[0]
    if packed := draw.chance(0.4):
        lengths = draw.note([draw.randint(1, steps or 1) for _ in range(batch)])
        x = nn.utils.rnn.pack_padded_sequence(x, lengths, options["batch_first"], enforce_sorted=False)
        if draw.wild and draw.chance():
            x.batch_sizes[draw.randrange(len(x.batch_sizes))] = draw.pick(0, -1, batch + 1, 2**32 + 1)
    y, last = layer(x, state)
    return [y.data if packed else y, *(last if kind == "LSTM" else [last])]


@case("tanh", "relu", "GRU", "LSTM", poison=Poison.SPREADS)
def float64_recurrence(kind, draw):
    draw.dtype = ef.float64
    return recurrence(kind, draw)


@case("blocks", "rows", poison=Poison.SPREADS)
def float64_attention(kind, draw):
    draw.dtype = ef.float64
    return attention(kind, draw)


@case(poison=Poison.PLACES)
def cross_entropy(draw):
    samples, classes = draw.shape(2)
    places = draw.pick((), (), (), (draw.size(3),))
    return F.cross_entropy(
        draw.tensor((samples, classes, *places), draw.pick(1, 30)),
        draw.indices((samples, *places), classes),
        draw.maybe((classes,), positive=True, grad=False),
        ignore_index=draw.integer(-100, 0),
        reduction=draw.pick("mean", "sum", "none"),
        label_smoothing=draw.number(0.0, 0.0, 0.1, 1.0),
    )


@case(poison=Poison.PLACES)
def nll_loss(draw):
    samples, classes = draw.shape(2)
    return F.nll_loss(
        draw.tensor((samples, classes)),
        draw.indices((samples,), classes),
        draw.maybe((classes,), positive=True, grad=False),
        ignore_index=draw.integer(-100, 0),
        reduction=draw.pick("mean", "sum", "none"),
    )


@case(poison=Poison.PLACES)
def embedding(draw):
    rows, width = draw.size(600), draw.size(260)
    indices, table = draw.indices(draw.shape(draw.randint(0, 3), 600), rows), draw.tensor((rows, width))
    return F.embedding(indices, table, draw.integer(None, 0, -1), scale_grad_by_freq=draw.chance(0.2))


def _with_drawn_weights(layer, draw):
    """Random fills may differ by a rounding between backends, which int8 would make a whole level."""
    for each in layer.parameters():
        each.data = ef.tensor(draw.values.standard_normal(each.shape, "float32"))
    return layer


@case(poison=Poison.PLACES, tolerance=1e-4)
def int8_linear(draw):
    draw.records, draw.dtype = False, ef.float32
    layer = nn.Linear(draw.size(520), draw.size(130), draw.chance())
    x, layer = (
        draw.tensor((*draw.shape(draw.randint(0, 2), 130), layer.in_features)),
        QuantizedLinear(_with_drawn_weights(layer, draw)),
    )
    return [layer(x) for _ in range(3)]  # the last reads the weight that was kept


def _quantized_convolution(draw, inputs, outputs, kernel, geometry, groups):
    draw.records, draw.dtype, rank = False, ef.float32, len(draw.note(kernel))
    layer = getattr(nn, f"Conv{rank}d")(inputs, outputs, kernel, *geometry, groups, draw.chance())
    layer = QuantizedConv(
        _with_drawn_weights(layer, draw), draw.number(0.0, -2.0, cancels=True), draw.number(2.0)
    )
    x = _image(draw, rank, inputs, draw.pick(1, 5))
    return [layer(x) for _ in range(3)]


@case(1, 2, 3, poison=Poison.PLACES)
def int8_convolution(rank, draw):
    groups = draw.pick(1, 1, 2, 3, 16)
    inputs, outputs = (groups * draw.size(max(66 // groups, 2)) for _ in "io")
    kernel = tuple(draw.size(3) for _ in range(rank))
    return _quantized_convolution(draw, inputs, outputs, kernel, _geometry(draw, rank), groups)
