"""Cases for what the native kernels take only where oneDNN does not."""

import eagerflow as ef
import eagerflow.nn.functional as F
from tests.fuzz import layers
from tests.fuzz.cases import Poison, case

_ALONE = {"backends": ("native",)}


@case(*layers.RANKS_BOTH_WAYS, poison=Poison.SPREADS, **_ALONE)
def gathered_convolution(variant, draw):
    draw.dtype = draw.pick(ef.float32, ef.float32, ef.bfloat16)
    return layers.convolution(variant, draw)


@case(1, 2, 3, poison=Poison.SPREADS, **_ALONE)
def gathered_unrounded(rank, draw):
    draw.dtype, channels, outputs = ef.bfloat16, draw.size(40), draw.size(70, 8)
    x = draw.tensor((draw.size(3), channels, *(draw.size(5) for _ in range(rank))))
    weight = draw.tensor((channels, outputs, *(draw.size(3) for _ in range(rank))))
    return getattr(F, f"conv_transpose{rank}d")(x, weight, draw.tensor((outputs,)), draw.pick(1, 2))


@case(poison=Poison.SPREADS, **_ALONE)
def gathered_long_gradient(draw):
    """The weight's gradient is summed in parts."""
    draw.dtype, channels = draw.pick(ef.float32, ef.bfloat16), draw.size(20)
    x = draw.tensor((draw.size(5), channels, draw.size(60, 30), draw.size(60, 30)))
    weight = draw.tensor((draw.size(70, 8), channels, draw.size(2), draw.size(2)))
    return F.conv2d(x, weight, None, 1, draw.pick(0, 1))


@case("forward", "transposed", "int8", poison=Poison.SPREADS, **_ALONE)
def gathered_far(kind, draw):
    return layers.far_convolution(kind, draw)


@case(1, 2, 3, poison=Poison.PLACES, **_ALONE)
def gathered_int8_convolution(rank, draw):
    return layers.int8_convolution(rank, draw)


@case(poison=Poison.PLACES, tolerance=1e-4, **_ALONE)
def gathered_int8_linear(draw):
    return layers.int8_linear(draw)


@case(poison=Poison.SPREADS, **_ALONE)
def gathered_kept_weight(draw):
    """One weight is used in ways that pack it differently, each until its form is kept."""
    draw.records, channels = False, 2 * draw.size(12, 8)
    x, weight = draw.tensor((1, channels, 20, 20)), draw.tensor((channels, channels, 2, 3)).contiguous()
    ways = [(F.conv2d, 1, 0), *((F.conv_transpose2d, *pair) for pair in ((1, 0), (2, 0), (2, 1)))]
    return [way(x, weight, None, stride, padding) for way, stride, padding in ways for _ in range(3)]


@case(poison=Poison.PLACES, **_ALONE)
def product_of_copies(draw):
    """Neither the bias nor the rows of the input can be read in place."""
    rows, inputs, outputs = (draw.size(9, 2), draw.size(9, 2)), draw.size(70), draw.size(70, 2)
    x, bias = draw.tensor((*rows, inputs)).contiguous(), draw.tensor((2 * outputs,)).contiguous()
    return F.linear(x.transpose(0, 1), draw.tensor((outputs, inputs)), bias[::2])


@case(poison=Poison.PLACES, **_ALONE)
def widened_scaled_product(draw):
    return layers.scaled_product(draw.pick(ef.bfloat16, ef.float16), draw)
