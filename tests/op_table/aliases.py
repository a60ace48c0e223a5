"""Ops that pass values on as they are, or only show them to the interpreters."""

import numpy as np

from tests.op_table import ALL, Row

SHAPES = [((3, 5),), ((),), ((2, 0),)]


def multi_out(T, x):
    first, second = T.multi_out(x, 2) if hasattr(T, "multi_out") else (x.clone(), x.clone())
    return first.mul_(2), second


def hooked(T, x):
    square = x * x
    if square.requires_grad:
        square.register_hook(lambda grad: grad * 3)
    return square


def custom(T, x):
    class Cube(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad * ctx.saved_tensors[0] ** 2

    return Cube.apply(x)


def from_numpy(T, x):
    array = x.numpy().copy()
    shared = T.from_numpy(array)
    array[...] = np.ones_like(array)
    return shared


ROWS = [
    Row("identity", lambda T, x: T.nn.Identity()(x), SHAPES, ALL),
    Row("multi_out", multi_out, SHAPES),
    Row("hook", hooked, SHAPES),
    Row("custom_function", custom, SHAPES),
    Row("from_numpy", from_numpy, SHAPES, ALL, order=0),
]

ROWS.append(Row("to_dense", lambda T, x: x.to_dense(), [((2, 3),)]))
