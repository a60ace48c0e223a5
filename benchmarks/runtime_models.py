"""The models on which inference runtimes are raced. Each gives a model of a library, and its inputs."""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from workloads import floats, ints

Made = tuple[Any, tuple[Any, ...]]
LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, VOCABULARY, CONTEXT = 30, 576, 1536, 9, 3, 49152, 128  # SmolLM2-135M


def seed_weights(T: ModuleType, model: Any) -> None:
    """The same weights in every library, at a scale that keeps the signal alive."""
    rng = np.random.default_rng(0)
    for name, weight in sorted(model.named_parameters(), key=lambda item: item[0]):
        values = rng.random(tuple(weight.shape), dtype=np.float32) - 0.5
        if weight.dim() > 1:
            values *= math.sqrt(12 / math.prod(weight.shape[1:]))
        else:
            values = values * 0.1 + ("bias" not in name)
        weight.detach().copy_(T.from_numpy(values))


def conv(
    T: ModuleType, cin: int, cout: int, k: int, stride: int = 1, groups: int = 1, act: Any = None
) -> Any:
    layers = [T.nn.Conv2d(cin, cout, k, stride, k // 2, groups=groups, bias=False), T.nn.BatchNorm2d(cout)]
    return T.nn.Sequential(*layers, *([act(inplace=True)] if act else []))


def classifier(T: ModuleType, layers: list[Any], width: int) -> Made:
    head = T.nn.AdaptiveAvgPool2d(1), T.nn.Flatten(), T.nn.Linear(width, 1000)
    return T.nn.Sequential(*layers, *head), (floats(T, 1, 3, 224, 224),)


def resnet50(T: ModuleType) -> Made:
    nn = T.nn

    class Bottleneck(nn.Module):
        def __init__(self, cin: int, mid: int, stride: int) -> None:
            super().__init__()
            narrow = conv(T, cin, mid, 1, act=nn.ReLU), conv(T, mid, mid, 3, stride, act=nn.ReLU)
            self.body = nn.Sequential(*narrow, conv(T, mid, 4 * mid, 1))
            self.skip = conv(T, cin, 4 * mid, 1, stride) if cin != 4 * mid else nn.Identity()

        def forward(self, x: Any) -> Any:
            out = self.body(x)
            out += self.skip(x)
            return out.relu_()

    layers, cin = [conv(T, 3, 64, 7, 2, act=nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for mid, count, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for i in range(count):
            layers.append(Bottleneck(cin, mid, 1 if i else stride))
            cin = 4 * mid
    return classifier(T, layers, cin)


def mobilenet_v2(T: ModuleType) -> Made:
    nn = T.nn

    class Inverted(nn.Module):
        def __init__(self, cin: int, wide: int, cout: int, stride: int) -> None:
            super().__init__()
            self.residual = stride == 1 and cin == cout
            expand = [conv(T, cin, wide, 1, act=nn.ReLU6)] if wide != cin else []
            spatial = conv(T, wide, wide, 3, stride, wide, nn.ReLU6)
            self.body = nn.Sequential(*expand, spatial, conv(T, wide, cout, 1))

        def forward(self, x: Any) -> Any:
            return x + self.body(x) if self.residual else self.body(x)

    layers, cin = [conv(T, 3, 32, 3, 2, act=nn.ReLU6), Inverted(32, 32, 16, 1)], 16
    for cout, count, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for i in range(count):
            layers.append(Inverted(cin, 6 * cin, cout, 1 if i else stride))
            cin = cout
    return classifier(T, [*layers, conv(T, cin, 1280, 1, act=nn.ReLU6)], 1280)


def encoder(T: ModuleType, layers: int, heads: int, norm_first: bool, width: int = 384) -> Any:
    nn = T.nn

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

        def attend(self, x: Any) -> Any:
            n, t, _ = x.shape
            q, k, v = (part(x).view(n, t, heads, -1).transpose(1, 2) for part in (self.q, self.k, self.v))
            mixed = nn.functional.scaled_dot_product_attention(q, k, v)
            return self.out(mixed.transpose(1, 2).reshape(n, t, width))

        def forward(self, x: Any) -> Any:
            if norm_first:
                x = x + self.attend(self.norm1(x))
                return x + self.mlp(self.norm2(x))
            x = self.norm1(x + self.attend(x))
            return self.norm2(x + self.mlp(x))

    return nn.Sequential(*(Layer() for _ in range(layers)))


def minilm(T: ModuleType, batch: int, length: int) -> Made:
    class Model(T.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.token, self.position = T.nn.Embedding(30522, 384), T.nn.Parameter(T.zeros(length, 384))
            self.norm, self.layers = T.nn.LayerNorm(384), encoder(T, 6, 12, norm_first=False)

        def forward(self, ids: Any) -> Any:
            return self.layers(self.norm(self.token(ids) + self.position)).mean(1)

    return Model(), (ints(T, 30522, batch, length),)


def vit_s(T: ModuleType) -> Made:
    nn = T.nn

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.patch, self.layers = nn.Conv2d(3, 384, 16, 16), encoder(T, 12, 6, norm_first=True)
            self.cls, self.position = nn.Parameter(T.zeros(1, 1, 384)), nn.Parameter(T.zeros(197, 384))
            self.head = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 1000))

        def forward(self, image: Any) -> Any:
            x = T.cat([self.cls, self.patch(image).flatten(2).transpose(1, 2)], 1)
            return self.head(self.layers(x + self.position)[:, 0])

    return Model(), (floats(T, 1, 3, 224, 224),)


def llama(T: ModuleType, decode: bool) -> Made:
    """A prompt, or one token after it. Gives the last logits, then the new keys and values."""
    nn, F = T.nn, T.nn.functional
    size, length, linear = WIDTH // HEADS, 1 if decode else CONTEXT, partial(T.nn.Linear, bias=False)

    def rotate(x: Any, cos: Any, sin: Any) -> Any:
        return x * cos + T.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    def attend(q: Any, k: Any, v: Any) -> Any:
        if not (T.__name__ == "torch" and T.jit.is_tracing()):
            return F.scaled_dot_product_attention(q, k, v, is_causal=not decode, enable_gqa=True)
        repeated = 1, KEY_HEADS, HEADS // KEY_HEADS, -1, size  # PyTorch's ONNX export has no `enable_gqa`
        k, v = (x[:, :, None].expand(repeated).reshape(1, HEADS, -1, size) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=not decode)

    class Norm(nn.Module):  # in single ops, as Hugging Face's models have it
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(T.ones(WIDTH))

        def forward(self, x: Any) -> Any:
            wide = x.float()
            return self.weight * (wide * T.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = Norm(), Norm()
            widths = HEADS * size, KEY_HEADS * size, KEY_HEADS * size, WIDTH
            self.q, self.k, self.v, self.out = (linear(WIDTH, each) for each in widths)
            self.gate, self.up, self.down = (
                linear(WIDTH, HIDDEN),
                linear(WIDTH, HIDDEN),
                linear(HIDDEN, WIDTH),
            )

        def forward(self, x: Any, cos: Any, sin: Any, past: tuple[Any, ...]) -> Any:
            h = self.norm1(x)
            q, k, v = (part(h).view(1, length, -1, size).transpose(1, 2) for part in (self.q, self.k, self.v))
            q, k = rotate(q, cos, sin), rotate(k, cos, sin)
            if past:
                k, v = T.cat([past[0], k], 2), T.cat([past[1], v], 2)
            x = x + self.out(attend(q, k, v).transpose(1, 2).reshape(1, length, WIDTH))
            h = self.norm2(x)
            return x + self.down(F.silu(self.gate(h)) * self.up(h)), k, v

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.token, self.norm, self.head = (
                nn.Embedding(VOCABULARY, WIDTH),
                Norm(),
                linear(WIDTH, VOCABULARY),
            )
            self.head.weight = self.token.weight
            self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
            places = [CONTEXT] if decode else range(CONTEXT)
            angles = np.outer(places, np.tile(1e5 ** -np.arange(0, 1, 2 / size), 2))
            self.register_buffer("cos", T.tensor(np.cos(angles)).float())
            self.register_buffer("sin", T.tensor(np.sin(angles)).float())

        def forward(self, ids: Any, *past: Any) -> Any:
            x, cache = self.token(ids), []
            for i, layer in enumerate(self.layers):
                x, k, v = layer(x, self.cos, self.sin, past[2 * i : 2 * i + 2])
                cache += [k, v]
            return self.head(self.norm(x[:, -1])), *cache

    past = [part.clone() for part in floats(T, 2 * LAYERS, 1, KEY_HEADS, CONTEXT, size)] if decode else []
    return Model(), (ints(T, VOCABULARY, 1, length), *past)


MODELS: dict[str, Callable[[ModuleType], Made]] = {
    "resnet50": resnet50,
    "mobilenet_v2": mobilenet_v2,
    "minilm_1x32": partial(minilm, batch=1, length=32),
    "minilm_16x128": partial(minilm, batch=16, length=128),
    "vit_s": vit_s,
    "llama_prefill": partial(llama, decode=False),
    "llama_decode": partial(llama, decode=True),
}


def ready(T: ModuleType, name: str, dtype: str = "float32") -> Made:
    """For inference, with the common weights."""
    model, inputs = MODELS[name](T)
    seed_weights(T, model)
    kind = getattr(T, dtype)
    return model.eval().to(kind), tuple(x.to(kind) if x.is_floating_point() else x for x in inputs)
