"""The native loops, on tensors large enough to leave NumPy and to use several threads."""

from eagerflow._backends.native import library
from tests.op_table import Row, Uniform

LARGE = (131, 257)
ONE = [(LARGE,), ((3, 1, 700),)]
POSITIVE = [(Uniform(LARGE, 0.1, 9),)]
TWO = [(LARGE, LARGE), (LARGE, (131, 1)), ((5, 1, 33), (7, 33)), ((900, 3), (3,)), ((), (40, 9))]
BOX = [((17, 33, 65),), ((1, 2000, 3),)]


def row(name, function, samples, *ops, **options):
    backends = dict.fromkeys(ops or (name,), "native") if library.available() else None
    return Row(name, function, samples, ("float32",), order=1, backends=backends, **options)


def method(name, samples, *ops):
    return row(name, lambda T, x, *others: getattr(x, name)(*others), samples, name, *ops)


def activation(name, *ops, special=True, **options):
    return row(ops[0], lambda T, x: getattr(T.nn.functional, name)(x, **options), ONE, *ops, special=special)


def reduction(name, dims, keepdim):
    return row(f"{name}{dims}", lambda T, x: getattr(x, name)(dims, keepdim), BOX, name)


ROWS = [
    *(method(name, ONE) for name in ("neg", "abs", "exp", "erf")),
    *(method(name, POSITIVE) for name in ("log", "sqrt", "rsqrt", "reciprocal")),
    *(method(name, ONE, f"{name}_backward") for name in ("tanh", "sigmoid", "relu")),
    *(method(name, TWO) for name in ("add", "sub", "mul", "maximum", "minimum")),
    method("div", [(LARGE, Uniform(LARGE, 1, 2))]),
    row("numbers", lambda T, x: (2 - x) * 0.5 / 3 + True, ONE, "sub", "mul", "div", "add"),
    row("add_scaled", lambda T, x, y: x.add(y, alpha=-2), TWO),
    row("clamp_between", lambda T, x: x.clamp(-0.5, 1), ONE),
    row(
        "rowwise_add", lambda T, x, bias: x + bias, [((6, 10), (10,)), ((3, 131, 257), (257,))], "add", "sum"
    ),
    activation("silu", "silu", "silu_backward", special=False),
    activation("mish", "mish", "mish_backward", special=False),
    activation("hardswish", "hardswish", "hardswish_backward", special=False),
    activation("hardsigmoid", "hardsigmoid", "hardsigmoid_backward"),
    activation("elu", "elu", "elu_backward", alpha=0.7),
    activation("softplus", "softplus", "softplus_backward", beta=2, threshold=3),
    activation("gelu", "gelu_tanh", "gelu_tanh_backward", approximate="tanh", special=False),
    activation("leaky_relu", "leaky_relu", "leaky_relu_backward", negative_slope=0.2),
    activation("relu6", "hardtanh", "hardtanh_backward"),
    # PyTorch's own answer at infinity depends on the size of the tensor.
    row("gelu", lambda T, x: T.nn.functional.gelu(x), ONE, "gelu", "gelu_backward", special=False),
    row("copy", lambda T, x: x.permute(2, 0, 1).contiguous(), BOX),
    row("fill", lambda T, x: x.detach().clone().fill_(2.5), ONE, "copy"),
    *(
        reduction(name, dims, keepdim)
        for name in ("sum", "mean", "amax", "amin")
        for dims, keepdim in [((0,), False), ((1,), True), ((2,), False), ((0, 2), False), ((0, 1, 2), True)]
    ),
]
