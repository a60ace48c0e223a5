"""int8 layers, against the float layers that they round."""

from tests.op_table import Row, Uniform


def rounded_layer(name, make, *limits):
    def function(T, x, weight, bias):
        layer = make(T.nn)
        layer.weight.data, layer.bias.data = weight, bias
        rounded = getattr(T.quantization, name, None)
        return (layer if rounded is None else rounded(layer, *limits).to(x.device))(x)

    return function


def sample(*shapes):
    return [tuple(Uniform(shape, -1, 1) for shape in shapes)]


OPTIONS = {"dtypes": ("float32",), "order": 0, "special": False, "tolerance": 1000}
linear = rounded_layer("QuantizedLinear", lambda nn: nn.Linear(9, 4))
conv = rounded_layer("QuantizedConv", lambda nn: nn.Conv2d(3, 4, 2), -1.0, 1.0)
ROWS = [
    Row("linear", linear, sample((5, 9), (4, 9), (4,)), **OPTIONS),
    Row("conv", conv, sample((2, 3, 5, 5), (4, 3, 2, 2), (4,)), **OPTIONS),
]
