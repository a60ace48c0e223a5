"""einops: functions, layers and the array API."""

from tests.libraries.sweep import case, noise, same_weights


def _with_gradient(function):
    x = noise(2, 6, 4, 4).requires_grad_()
    y = function(x)
    y.square().sum().backward()
    return y, x.grad


@case(over=["min", "max", "sum", "mean", "prod"])
def reduce(how):
    import einops

    return _with_gradient(lambda x: einops.reduce(x, "b c (h 2) (w 2) -> b h (w c)", how))


@case
def functions():
    import einops

    return [
        *map(
            _with_gradient,
            [
                lambda x: einops.rearrange(x, "b (g c) h w -> (b g) 1 (w h) c", g=2),
                lambda x: einops.rearrange(list(x), "b ... w -> w b (...)"),
                lambda x: einops.repeat(x, "b c h w -> b c (h 2) (r w)", r=3),
                lambda x: einops.einsum(x, x, "b one h w, b two h w -> b one two"),
                lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * w"), "b * w")[1],
            ],
        ),
        [einops.reduce(noise(3, 2) > 0, "a b -> a", how) for how in ("any", "all")],
        einops.parse_shape(noise(3, 2), "a b"),
        einops.asnumpy(noise(3)),
    ]


@case
def layers():
    import io

    import torch
    from einops.layers.torch import EinMix, Rearrange, Reduce

    mix = EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=6, d=5)
    model = torch.nn.Sequential(Rearrange("b c h w -> b (h w) c"), mix, Reduce("b t d -> b d", "max"))
    torch.save(same_weights(model), file := io.BytesIO())
    model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    return _with_gradient(model), model[1].weight.grad, repr(model)
