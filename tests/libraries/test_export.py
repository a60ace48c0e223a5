"""Tracing and exporting the models of transformers and timm."""

import io

import onnx
import onnxruntime
import pytest
import timm
import torch
import transformers
from torch.utils._pytree import tree_leaves

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
TEXT, PAST = {0: "batch", 1: "length"}, {0: "batch", 2: "past"}


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(vocab_size=99, num_key_value_heads=2, **SMALL)
        )

    def forward(self, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        logits = self.model(ids, mask, cache=cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def images(batch, length):
    return (torch.randn(batch, 3, 32, 32),)


def text(batch, length, past=0):
    mask = torch.ones(batch, past + length, dtype=torch.long)
    mask[0, 1:3] = 0
    return torch.randint(99, (batch, length)), mask


def step(batch, length):
    return *text(batch, length, length + 3), *torch.randn(4, batch, 2, length + 3, 8)


CASES = {
    "resnet": (lambda: timm.create_model("resnet10t"), images, [{0: "batch"}]),
    "vit": (
        lambda: transformers.ViTModel(transformers.ViTConfig(image_size=32, **SMALL)),
        images,
        [{0: "batch"}],
    ),
    "bert": (
        lambda: transformers.BertModel(transformers.BertConfig(vocab_size=99, **SMALL)),
        text,
        [TEXT] * 2,
    ),
    "llama": (Step, step, [TEXT, {0: "batch", 1: "total"}, *[PAST] * 4]),
}


@pytest.mark.parametrize(("make", "inputs", "axes"), CASES.values(), ids=CASES)
@torch.no_grad()
def test_each_way_serves_other_shapes(make, inputs, axes):
    torch.manual_seed(0)
    model, example, names = make().eval(), inputs(1, 5), [f"input{at}" for at in range(len(axes))]
    torch.jit.trace(model, example, strict=False).save(trace := io.BytesIO())
    shapes = [{axis: torch.export.Dim(name) for axis, name in each.items()} for each in axes]
    program = torch.export.export(model, example, dynamic_shapes=shapes)
    torch.onnx.export(
        model, example, file := io.BytesIO(), input_names=names, dynamic_axes=dict(zip(names, axes))
    )
    onnx.checker.check_model(file.getvalue(), full_check=True)
    session = onnxruntime.InferenceSession(file.getvalue())

    def runtime(*given):
        return list(
            map(torch.tensor, session.run(None, {name: each.numpy() for name, each in zip(names, given)}))
        )

    ways = [runtime, program.module(), torch.jit.load(io.BytesIO(trace.getvalue()))]
    for sizes, count in ((3, 17), 3), ((2, 1), 2):  # at one token, a stored trace's guard fails
        given = inputs(*sizes)
        for way in ways[:count]:
            torch.testing.assert_close(
                tree_leaves(way(*given)), tree_leaves(model(*given)), rtol=1e-3, atol=1e-4
            )
