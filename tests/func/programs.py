"""Programs as users write them. Each takes the library, and gives a nest of tensors."""

import copy
import importlib

import numpy as np

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def normal(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed + sum(shape)).standard_normal(shape))


def seeded(T, model, seed=0):
    model.double()
    with T.no_grad():
        for at, each in enumerate(model.parameters()):
            each.copy_(normal(T, *each.shape, seed=seed + at) / 3)
    return model


def mlp(T, seed=0):
    nn = T.nn
    return seeded(
        T, nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4), nn.GELU(), nn.Linear(4, 2)), seed
    )


def cnn(T, seed=0):
    nn = T.nn
    layers = nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(True), nn.Conv2d(4, 6, 3, 1, 1), nn.MaxPool2d(2)
    return seeded(T, nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 3)), seed)


def transformer(T):
    nn = T.nn
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    return seeded(T, nn.Sequential(nn.Embedding(7, 8, padding_idx=0), layer, nn.Flatten(), nn.Linear(32, 3)))


def detached(model):
    return {name: each.detach() for name, each in model.named_parameters()}


def forward_ad(T):
    return importlib.import_module(f"{T.__name__}.autograd.forward_ad")


def per_sample(T, model, inputs, parameters):
    def loss(parameters, input, target):
        scores = T.func.functional_call(model, parameters, (input.unsqueeze(0),))
        return T.nn.functional.cross_entropy(scores, target.unsqueeze(0))

    return T.vmap(T.func.grad_and_value(loss), (None, 0, 0))(parameters, inputs, T.arange(len(inputs)) % 3)


@program
def per_sample_gradients(T):
    return per_sample(T, model := cnn(T), normal(T, 5, 2, 6, 6), detached(model))


@program
def per_sample_gradients_of_a_transformer(T):
    return per_sample(T, model := transformer(T), T.arange(20).view(5, 4) % 7, detached(model))


@program
def a_penalty_on_per_sample_gradients(T):
    model = cnn(T)
    gradients, losses = per_sample(T, model, normal(T, 5, 2, 6, 6), dict(model.named_parameters()))
    (sum(each.square().sum() for each in gradients.values()) + losses.sum()).backward()
    return [each.grad for each in model.parameters()]


@program
def ensembles(T):
    models = [cnn(T, seed) for seed in range(3)]
    parameters, buffers = T.func.stack_module_state(models)
    base = copy.deepcopy(models[0]).to("meta")

    def call(parameters, buffers, x):
        return T.func.functional_call(base, (parameters, buffers), (x,))

    own = T.vmap(call)(parameters, buffers, normal(T, 3, 4, 2, 6, 6))
    shared = T.vmap(call, (0, 0, None))(parameters, buffers, normal(T, 4, 2, 6, 6))
    (own.sin().sum() + shared.cos().sum()).backward()
    return own, shared, [each.grad for each in parameters.values()]


@program
def an_ensemble_with_batch_norm(T):
    models = [seeded(T, T.nn.Sequential(T.nn.Linear(3, 4), T.nn.BatchNorm1d(4)), seed) for seed in range(3)]
    state = T.func.stack_module_state(models)
    return T.vmap(lambda state, x: T.func.functional_call(models[0], state, x))(
        state, normal(T, 3, 5, 3)
    ), state


@program
def neural_tangent_kernels(T):
    func, model = T.func, cnn(T)
    parameters, first, second = detached(model), normal(T, 3, 2, 6, 6), normal(T, 2, 2, 6, 6)

    def single(parameters, x):
        return func.functional_call(model, parameters, (x.unsqueeze(0),)).squeeze(0)

    def by_products(a, b):
        output, pull = func.vjp(lambda each: single(each, a), parameters)
        push = lambda vector: func.jvp(lambda each: single(each, b), (parameters,), pull(vector))[1]  # noqa: E731
        return T.vmap(push)(T.eye(output.numel(), dtype=output.dtype))

    left, right = (T.vmap(func.jacrev(single), (None, 0))(parameters, x).values() for x in (first, second))
    contracted = sum(T.einsum("Naf,Mbf->NMab", a.flatten(2), b.flatten(2)) for a, b in zip(left, right))
    return contracted, T.vmap(T.vmap(by_products, (None, 0)), (0, None))(first, second)


@program
def jacobians(T):
    def predict(weight, bias, x):
        y = T.nn.functional.linear(x, weight, bias).tanh()
        return {"y": y, "sum": y.sum(), "constant": T.ones(2, dtype=y.dtype)}, x * 2

    inputs = normal(T, 4, 3), normal(T, 4), normal(T, 3)
    forms = [each(predict, (0, 2), has_aux=True) for each in (T.func.jacrev, T.func.jacfwd)]
    forms.append(T.func.jacrev(predict, -1, has_aux=True, chunk_size=3))
    return [(each(*inputs), T.vmap(each, (None, None, 1))(*inputs[:2], normal(T, 3, 5))) for each in forms]


@program
def derivatives_in_every_order(T):
    model, modes = mlp(T), (T.func.jacrev, T.func.jacfwd)

    def function(x):
        y = model(x).softmax(0)
        y = y.clone()
        y[0] *= x[1]
        return y

    return [a(b(c(function)))(normal(T, 3)) for a in modes for b in modes for c in modes]


@program
def hessians(T):
    model, x = mlp(T), normal(T, 6, 3)

    def loss(parameters):
        return T.nn.functional.cross_entropy(T.func.functional_call(model, parameters, x), T.arange(6) % 2)

    parameters = detached(model)
    product = T.func.jvp(T.func.grad(loss), (parameters,), (parameters,))
    return T.func.hessian(loss)(parameters), product, T.vmap(T.func.hessian(model))(x)


@program
def second_derivatives_of_fused_ops(T):
    F, target = T.nn.functional, normal(T, 2, 3, seed=1)

    def loss(x):
        return (
            F.mse_loss(F.normalize(F.layer_norm(x, (3,)).exp()), target)
            + F.cosine_similarity(x, target).sum()
        )

    modes = T.func.jacrev, T.func.jacfwd
    return [outer(T.func.jacrev(loss))(normal(T, 2, 3)) for outer in modes]


@program
def meta_learning(T):
    model, tasks = mlp(T), normal(T, 4, 2, 5, 3)

    def loss(parameters, x):
        return T.nn.functional.mse_loss(T.func.functional_call(model, parameters, x), x[:, :2].sin())

    def adapted(task):
        parameters = dict(model.named_parameters())
        for _ in range(2):
            gradients = T.func.grad(loss)(parameters, task[0])
            parameters = {name: each - 0.1 * gradients[name] for name, each in parameters.items()}
        return loss(parameters, task[1])

    T.vmap(adapted)(tasks).mean().backward()
    return [each.grad for each in model.parameters()]


@program
def a_differential_equation(T):
    model, x = mlp(T), normal(T, 6, 3)
    first = lambda x: model(x)[0]  # noqa: E731
    laplacian = T.vmap(lambda x: T.func.jacfwd(T.func.grad(first))(x).trace())(x)
    tangent = T.func.jvp(model, (x,), (x.cos(),))[1]
    (laplacian.square().sum() + tangent.square().sum() + model(x).sum()).backward()
    return laplacian, [each.grad for each in model.parameters()]


@program
def levels_are_not_confused(T):
    grad, jvp, x = T.func.grad, T.func.jvp, normal(T)
    reverse = grad(lambda x: x * grad(lambda y: x * x + y * y * x)(x))(x)
    forward = jvp(lambda x: x * jvp(lambda y: x + y * x, (x,), (x,))[1], (x,), (x * 2,))
    return reverse, forward, grad(lambda x: jvp(T.sin, (x,), (x,))[1])(x)


@program
def grad_modes(T):
    def function(x):
        with T.no_grad():
            constant = x**2
        return (x * constant + x.detach() * x).sum()

    x = normal(T, 3).requires_grad_()
    with T.no_grad():
        inside = T.func.grad(function)(x)
    outside, plain = T.func.grad(function)(x), T.func.grad(function)(x.detach())
    flags = T.tensor([each.requires_grad for each in (inside, outside, plain)])
    return inside, outside, flags, T.func.jvp(function, (x,), (x,)), T.vmap(T.func.grad(function))(x[None])


@program
def dual_tensors(T):
    ad, model, x = forward_ad(T), mlp(T), normal(T, 4, 3)
    with ad.dual_level():
        duals = {name: ad.make_dual(each, each.detach().cos()) for name, each in model.named_parameters()}
        output = T.func.functional_call(model, duals, ad.make_dual(x, x.sin()))
        buffer = T.zeros(3, 2, dtype=x.dtype)
        buffer[1:] += output[:2]
        found = [*ad.unpack_dual(output), *ad.unpack_dual(buffer)]
        assert ad.unpack_dual(x).tangent is None
    assert ad.unpack_dual(output).tangent is None
    (found[1].sum() + output.square().sum() + buffer.exp().sum()).backward()
    return found, output, buffer, [each.grad for each in model.parameters()]


@program
def forward_over_backward(T):
    ad, x = forward_ad(T), normal(T, 3).requires_grad_()
    with ad.dual_level():
        dual = ad.make_dual(x, x.detach().cos())
        return tuple(ad.unpack_dual(T.autograd.grad((dual.exp() * dual[0]).sum(), dual)[0]))


def cube(T, **members):
    class Cube(T.autograd.Function):
        @staticmethod
        def forward(x, scale):
            return scale * x**3, 3 * scale * x**2

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.scale = inputs[1]
            ctx.save_for_backward(inputs[0], output[1])
            ctx.save_for_forward(inputs[0], output[1])

        @staticmethod
        def backward(ctx, grad, grad_slope):
            x, slope = ctx.saved_tensors
            return grad * slope + grad_slope * 6 * ctx.scale * x, None

        @staticmethod
        def jvp(ctx, tangent, _):
            x, slope = ctx.saved_tensors
            return tangent * slope, tangent * 6 * ctx.scale * x

    return type("Cube", (Cube,), members)


def through_transforms(T, function):
    func, x = T.func, normal(T, 4, 3).requires_grad_()
    total = lambda x: function(x).sum()  # noqa: E731
    each = T.vmap(func.grad(total))(x)
    return (
        (each, T.autograd.grad(each.sin().sum(), x), func.grad(lambda x: T.vmap(total, 1)(x).sin().sum())(x)),
        (
            func.hessian(total)(x[0]),
            func.jacfwd(func.jacrev(total))(x[0]),
            func.jvp(T.vmap(total), (x,), (x,)),
        ),
        T.vmap(T.vmap(function))(x),
    )


@program
def a_function_with_a_generated_rule(T):
    Cube = cube(T, generate_vmap_rule=True)
    return through_transforms(T, lambda x: Cube.apply(x, 2.0)[0])


@program
def a_numpy_function_with_its_own_rule(T):
    def forward(x, scale):
        return tuple(
            T.tensor(each) for each in (scale * x.detach().numpy() ** 3, 3 * scale * x.detach().numpy() ** 2)
        )

    def vmap(info, in_dims, x, scale):
        assert info.batch_size == x.shape[in_dims[0]]
        return Cube.apply(x.movedim(in_dims[0], -1), scale), (x.ndim - 1, x.ndim - 1)

    Cube = cube(T, forward=staticmethod(forward), vmap=staticmethod(vmap))
    return through_transforms(T, lambda x: Cube.apply(x, 2.0)[0])


@program
def batched_autograd(T):
    functional, model, x = T.autograd.functional, mlp(T), normal(T, 2, 3).requires_grad_()
    pair = lambda a, b: (model(a) * b[0], a[0, 1:] * 2)  # noqa: E731
    total = lambda a, b: model(a * b).square().sum()  # noqa: E731
    inputs, strategies = (x, normal(T, 3)), ("reverse-mode", "forward-mode")
    return (
        T.autograd.grad(model(x), (x, model[0].bias), normal(T, 5, 2, 2), is_grads_batched=True),
        [functional.jacobian(pair, inputs, vectorize=True, strategy=each) for each in strategies],
        [
            functional.hessian(total, inputs, vectorize=True, outer_jacobian_strategy=each)
            for each in strategies
        ],
        T.autograd.grad(functional.jacobian(model, x, True, vectorize=True).square().sum(), x),
    )


@program
def linearized(T):
    x = normal(T, 3)
    output, linear = T.func.linearize(lambda x, y: (x.sin() * y, x.sum()), x, x * 2)
    return output, linear(x.cos(), x), linear(x, x.exp())


@program
def functionalized(T):
    def function(x, y):
        z = x * 2
        z.view(-1)[1:4].add_(y)
        y.add_(z[0])
        z.T[0] = 7
        return z.sin() + y

    x, y = normal(T, 2, 3), normal(T, 3)
    forms = [T.func.functionalize(function, remove=each) for each in ("mutations", "mutations_and_views")]
    total = lambda x: forms[0](x, x[0].clone()).sum()  # noqa: E731
    return [each(x, y) for each in forms], y, T.vmap(T.func.grad(total))(normal(T, 4, 2, 3))


@program
def dims_and_chunks(T):
    def function(pair, table, *, scale):
        return {"a": pair[0] @ pair[1] * scale, "b": (table["x"] + pair[1].sum(), table["y"])}

    inputs = (normal(T, 2, 5, 3), normal(T, 3)), {"x": normal(T, 2, 5), "y": normal(T, 2)}
    dims = ((1, None), {"x": -1, "y": None}), {"a": 1, "b": 0}
    return [T.vmap(function, *dims, chunk_size=each)(*inputs, scale=2) for each in (None, 2)]


@program
def distributions(T):
    D = importlib.import_module(f"{T.__name__}.distributions")

    def density(mean, x):
        pair = D.MultivariateNormal(mean, scale_tril=T.diag(mean.exp()))
        return (
            D.Normal(mean, mean.exp()).log_prob(x).sum()
            + pair.log_prob(x)
            + D.Gamma(mean.exp(), 2.0).entropy().sum()
        )

    return T.vmap(T.func.grad(density))(normal(T, 4, 3), normal(T, 4, 3, seed=1))


@program
def complex_numbers(T):
    z = T.complex(normal(T, 3, 4), normal(T, 3, 4, seed=1))
    function = lambda z: T.fft.fft(z.conj() * z.exp()).abs() * z.real + z.angle()  # noqa: E731
    return (
        T.vmap(function)(z),
        T.func.jvp(function, (z,), (z * z,)),
        T.vmap(T.func.grad(lambda z: function(z).sum()))(z),
    )


@program
def writes_to_inputs(T):
    x, y = normal(T, 3, 4), normal(T, 4, 3)
    T.vmap(lambda a, b: a.mul_(b).sum(), (0, 1))(x, y)
    T.vmap(lambda a: a[1:].zero_(), 1)(y)
    return x, y
