"""Cases for products and convolutions with epilogues. Each runs thrice, so that a weight's form is kept."""

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._ops.nn.epilogues import batch_norm_factors, finished_conv1d, finished_conv2d, finished_linear
from tests.fuzz.cases import Poison, case

_ACTIVATIONS = None, None, "relu", "relu", "hardtanh", "gelu", "silu", "leaky_relu", "hardswish", "tanh"


def _ending(draw, layout):
    """`other`, the two numbers, `combine` and the activation."""
    other = None
    if draw.chance():
        other = ef.empty_strided(layout.shape, layout.strides, dtype=layout.dtype)
        other.copy_(ef.tensor(draw.array(layout.shape)))
    # One that turns infinity into a number would hide where NaN may spread.
    activation = draw.pick(*((None, "leaky_relu") if draw.poisoned else _ACTIVATIONS))
    return other, draw.pick(-0.5, 0.25), draw.pick(6, 1.5), draw.pick("add", "add", "mul"), activation


@case("few", "some", "many", poison=Poison.PLACES, tolerance=5e-5)
def finished_product(kind, draw):
    draw.records = False
    rows, depth = draw.size({"few": 4, "some": 70, "many": 300}[kind]), draw.size(draw.pick(70, 1100))
    x = draw.tensor((*draw.shape(draw.pick(0, 0, 1), 3), rows, depth))
    columns = draw.size(300)
    weight, bias = draw.tensor((columns, depth), (depth or 1) ** -0.5), draw.maybe((columns,))
    layout = F.linear(x, weight, bias)._ef_memory.spec
    ending = _ending(draw, layout)
    return [finished_linear(x, weight, bias, *ending, layout) for _ in range(3)]


@case("general", "pointwise", "depthwise", "stem", "winograd", poison=Poison.SPREADS, tolerance=1e-4)
def finished_convolution(kind, draw):
    draw.records = False
    rank = 2 if kind == "winograd" else draw.pick(1, 2, 2, 2)
    inputs, outputs = draw.size(4) if kind == "stem" else draw.size(140, 8), draw.size(140, 8)
    kernel = tuple(draw.size(7 if kind == "stem" else 4) for _ in range(rank))
    stride, dilation = draw.integers(rank, 1, 1, 2, 3), draw.integers(rank, 1, 1, 1, 2)
    padding, groups = tuple((draw.pick(0, 1, 3), draw.pick(0, 1, 3)) for _ in range(rank)), 1
    if kind == "pointwise":
        kernel, padding = (1,) * rank, ((0, 0),) * rank
    elif kind == "depthwise":
        outputs = groups = inputs
        kernel = draw.pick(kernel, *[(3,) * rank] * 2, (5,) * rank, (7,) * rank)
    elif kind == "winograd":
        inputs, outputs, kernel, stride, dilation = inputs + 24, outputs + 24, (3, 3), (1, 1), (1, 1)
    x = draw.tensor((draw.size(3), inputs, *(draw.size(30 if rank == 2 else 200, 4) for _ in range(rank))))
    if kind != "stem" or draw.chance():
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    weight = draw.tensor((outputs, inputs // (groups or 1), *kernel), 0.1)
    scale, shift = (draw.maybe((outputs,), dtype=ef.float32) for _ in range(2))
    convolve, geometry = (finished_conv1d, finished_conv2d)[rank - 1], (stride, padding, dilation, groups)
    extents = zip(x.shape[2:], kernel, [step or 1 for step in stride], padding, dilation)
    size = [(each + sum(pair) - (taps - 1) * gap - 1) // step + 1 for each, taps, step, pair, gap in extents]
    layout = x._ef_memory.spec.like((x.shape[0], outputs, *size)).channels_last()
    other, first, second, *rest = _ending(draw, layout)
    return [convolve(x, weight, scale, shift, other, first, second, *geometry, *rest, layout) for _ in "abc"]


@case(poison=Poison.PLACES)
def normalising_factors(draw):
    draw.records, shape = False, (draw.size(70),)
    given = (draw.maybe(shape) for _ in range(3))
    return batch_norm_factors(draw.tensor(shape), draw.tensor(shape, positive=True), *given, 1e-5)
