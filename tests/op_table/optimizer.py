"""Each fused update. `tests/optim/` has the options."""

from tests.op_table import Row

NAMES = "SGD Adam NAdam RAdam Adamax RMSprop Adagrad Adadelta ASGD Rprop"


def row(name):
    def steps(T, start, gradients):
        parameter = start.clone().requires_grad_()
        optimizer = getattr(T.optim, name)([parameter], lr=0.1)
        for gradient in gradients:
            parameter.grad = gradient.clone()
            optimizer.step()
        return parameter

    # PyTorch keeps the running factors of some in float32, whatever the parameter's dtype.
    return Row(name, steps, [((5, 7), (3, 5, 7)), ((), (2,))], ("float32",), order=0, special=False)


ROWS = [row(name) for name in NAMES.split()]
