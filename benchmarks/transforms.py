"""Programs that use `torch.func`. Each takes the library, and gives a step that returns a nest of tensors."""

from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any

from workloads import floats, ints

Step = Callable[[], Any]
Prepare = Callable[[Any], Any]  # gives a model the same weights in each library


def _detached(model: Any) -> dict[str, Any]:
    return {name: each.detach() for name, each in model.named_parameters()}


def _mlp(T: ModuleType, *sizes: int) -> Any:
    layers = [each for pair in pairwise(sizes) for each in (T.nn.Linear(*pair), T.nn.Tanh())]
    return T.nn.Sequential(*layers[:-1])


def _per_sample(T: ModuleType, model: Any, *shape: int) -> Step:
    def loss(parameters: Any, image: Any, label: Any) -> Any:
        scores = T.func.functional_call(model, parameters, (image.unsqueeze(0),))
        return T.nn.functional.cross_entropy(scores, label.unsqueeze(0))

    batch = _detached(model), floats(T, *shape), ints(T, 10, shape[0])
    return lambda: T.func.vmap(T.func.grad(loss), in_dims=(None, 0, 0))(*batch)


def per_sample(T: ModuleType, prepare: Prepare) -> Step:
    """The gradients of a LeNet for each of 64 images."""
    nn = T.nn
    model = nn.Sequential(
        nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip
    return _per_sample(T, prepare(model), 64, 3, 32, 32)


def per_sample_wide(T: ModuleType, prepare: Prepare) -> Step:
    """The same with 1.2 million parameters."""
    nn = T.nn
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip
    return _per_sample(T, prepare(model), 64, 1, 28, 28)


def hessian(T: ModuleType, prepare: Prepare) -> Step:
    """Of a loss on 64 samples, for the 1,930 parameters of an MLP."""
    model, x, labels = prepare(_mlp(T, 16, 32, 32, 10)), floats(T, 64, 16), ints(T, 10, 64)

    def loss(parameters: Any) -> Any:
        return T.nn.functional.cross_entropy(T.func.functional_call(model, parameters, (x,)), labels)

    return lambda: T.func.hessian(loss)(_detached(model))


def input_hessian(T: ModuleType, prepare: Prepare) -> Step:
    """Of an MLP's output, for its 64 inputs."""
    model, x = prepare(_mlp(T, 64, 128, 128, 1)), floats(T, 64)
    return lambda: T.func.hessian(lambda x: model(x).sum())(x)


def point_hessians(T: ModuleType, prepare: Prepare) -> Step:
    """Of an MLP's output at each of 1,024 points in space."""
    model, x = prepare(_mlp(T, 3, 64, 64, 1)), floats(T, 1024, 3)
    return lambda: T.func.vmap(T.func.hessian(lambda x: model(x).sum()))(x)


def jacfwd(T: ModuleType, prepare: Prepare) -> Step:
    """Of an MLP at each of 64 points."""
    model, x = prepare(_mlp(T, 32, 128, 128, 32)), floats(T, 64, 32)
    return lambda: T.func.vmap(T.func.jacfwd(model))(x)


def ensemble(T: ModuleType, prepare: Prepare) -> Step:
    """Ten MLPs, each on 64 samples of its own."""
    models, x = [prepare(_mlp(T, 784, 128, 128, 10)) for _ in range(10)], floats(T, 10, 64, 784)
    state = T.func.stack_module_state(models)
    return lambda: T.func.vmap(lambda state, x: T.func.functional_call(models[0], state, (x,)))(state, x)


_ALL = per_sample, per_sample_wide, hessian, input_hessian, point_hessians, jacfwd, ensemble
TRANSFORMS = {each.__name__: each for each in _ALL}
