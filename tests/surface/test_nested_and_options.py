"""Nested tensors, options of files and checkpoints, and helpers of `export` and `fx`, beside PyTorch's."""

import dataclasses
import importlib
import mmap
import zipfile

import pytest
import torch

import eagerflow as ef
from tests.surface.test_nn_extras import both, part
from tests.surface.test_seldom import agree, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def shown(results):
    return [each.to_padded_tensor(-1.0) if each.is_nested else each for each in results]


@pytest.mark.parametrize("layout", ["strided", "jagged"])
def test_a_nested_batch_through_layers(layout):
    def program(T, x):
        F = T.nn.functional
        nested = T.nested.as_nested_tensor([x[0, :3], x[1], x[1, :1]], layout=getattr(T, layout))
        hidden = F.gelu(
            F.layer_norm(F.linear(nested, noise(T, 4, 6), noise(T, 4)), (4,), noise(T, 4), noise(T, 4))
        )
        results = [
            hidden * 2 + hidden,
            T.softmax(hidden, -1),
            nested.detach().sum(-1, keepdim=True),
            nested[1],
            -nested,
        ]
        facts = (
            nested.size(0),
            nested.size(-1),
            nested.dim(),
            nested.numel(),
            nested.layout is getattr(T, layout),
        )
        return (
            *shown(results),
            T.nested.to_padded_tensor(nested, 0.5, (3, 5, 6)),
            *nested.unbind(),
            repr(facts),
        )

    agree(program)


def test_jagged_attention_and_reductions():
    def program(T, x):
        nested = T.nested.nested_tensor_from_jagged(x.view(8, 6), T.tensor([0, 3, 8]))
        heads = nested.unflatten(-1, [2, 3]).transpose(1, 2)
        attended = T.nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2)
        selected = T.nested.masked_select(x[0].detach(), x[1] > 0)
        narrowed = T.nested.narrow(x.detach(), 1, T.tensor([0, 1]), T.tensor([2, 3]), layout=T.jagged)
        return [
            attended.flatten(-2).values(), nested.offsets(), nested.detach().sum(1),
            nested.detach().mean(1, keepdim=True),
            (nested.detach() + x[:, :1].detach()).values(), nested.chunk(2, -1)[1].values(),
            nested.sum(), *selected.unbind(),
            (nested @ x[0].T).values(), *narrowed.unbind(),
        ]  # fmt: skip

    agree(program, 1e-6)


@both
def test_a_nested_leaf(T):
    nested = T.nested.nested_tensor([T.ones(1, 2), T.ones(2, 2)], requires_grad=True)
    (nested * 3).to_padded_tensor(0.0).sum().backward()
    assert [each.tolist() for each in nested.grad.unbind()] == [[[3, 3]], [[3, 3], [3, 3]]]
    for refused in lambda: nested.size(1), lambda: nested.softmax(0), lambda: T.cumprod(nested, 1):
        with pytest.raises(RuntimeError):
            refused()
    with pytest.raises(RuntimeError):
        T.nested.nested_tensor([T.ones(1, 2), T.ones(2, 3)], layout=T.jagged)


@both
def test_options_of_files(T, tmp_path):
    options, path, bare = T.serialization, tmp_path / "a.pt", tmp_path / "b.pt"
    T.save(T.tensor([1, 2], dtype=T.int16), path)
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(bare, "w") as copy:
        for name in (each for each in whole.namelist() if "byteorder" not in each and "/." not in each):
            copy.writestr(name, whole.read(name))
    options.set_default_load_endianness(options.LoadEndianness.BIG)
    options.set_crc32_options(False)
    try:
        assert (T.load(bare).tolist(), T.load(path).tolist()) == ([256, 512], [1, 2])
        T.save(T.zeros(3), path)
    finally:
        options.set_default_load_endianness(None)
        options.set_crc32_options(True)
    with zipfile.ZipFile(path) as whole:
        assert not any(each.CRC for each in whole.infolist())
    T.load(path, mmap=True).add_(5)
    with options.set_default_mmap_options(mmap.MAP_SHARED):
        T.load(path, mmap=True).add_(1)
    assert ef.load(path).tolist() == torch.load(path).tolist() == [1, 1, 1]
    assert options.get_default_mmap_options() == mmap.MAP_PRIVATE


@both
def test_switches_of_backward(T):
    checkpoint, sizes, x = part(T, "utils.checkpoint"), [2, 3], T.ones(4, requires_grad=True)
    with checkpoint.set_checkpoint_debug_enabled(True), checkpoint.set_checkpoint_early_stop(False):
        y = checkpoint.checkpoint(lambda x: x[: sizes.pop()].sin().sum(), x, use_reentrant=False)
    with T.autograd.set_multithreading_enabled(False), pytest.raises(RuntimeError, match=r"(?s)sin.*sin"):
        assert not T.autograd.is_multithreading_enabled()
        y.backward()
    assert T.autograd.is_multithreading_enabled()


def test_capabilities_of_the_processor():
    ours, theirs = ef.cpu.get_capabilities(), torch.cpu.get_capabilities()
    for name in {"architecture", "avx", "avx2", "fma3", "sse3", "sse4_2", "bmi", "neon"} & theirs.keys():
        assert ours[name] == theirs[name]
    assert ours.keys() <= theirs.keys() or ours["architecture"] != "x86_64"


def test_dynamic_shapes_by_tensor_and_by_example():
    def program(T, x):
        @dataclasses.dataclass
        class Pair:
            left: T.Tensor
            right: T.Tensor

        class Model(T.nn.Module):
            def forward(self, pair, scale):
                return pair.left.sum(0) * scale + pair.right

        T.export.register_dataclass(Pair, serialized_type_name="tests.Pair")
        first, second = ((Pair(noise(T, rows, 3), noise(T, 3)), noise(T, 3, seed=1)) for rows in (4, 7))
        shapes, examples = T.export.ShapesCollection(), T.export.AdditionalInputs()
        shapes[first[0].left] = {0: T.export.Dim("rows")}
        examples.add(second)
        return [
            T.export.export(Model(), first, dynamic_shapes=each).module()(*second)
            for each in (shapes, examples)
        ]

    agree(program)


def traced(T):
    class Model(T.nn.Module):
        def __init__(self):
            super().__init__()
            self.shift, self.body = T.nn.Parameter(noise(T, 6)), T.nn.Sequential(T.nn.Linear(6, 6, False))
            self.body[0].weight = T.nn.Parameter(noise(T, 6, 6))

        def forward(self, x, scale=2):
            y = self.body(x + self.shift)
            z = T.relu(y).clamp(max=float("inf"))
            return T.nn.functional.gelu(z * y) * scale, y

    return T.fx.symbolic_trace(Model())


def test_split_module():
    def program(T, x):
        split, module, names = part(T, "fx.passes.split_module").split_module, traced(T), {}
        order = {node: at for at, node in enumerate(module.graph.nodes)}
        parts = split(module, module, lambda node: order[node] // 3, names)
        with pytest.raises(RuntimeError, match="cycle"):
            split(module, module, lambda node: order[node] % 2)
        return *parts(x), repr((sorted(parts.state_dict()), sorted(dict(parts.named_children())), names))

    agree(program)


def test_to_folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    traced(ef).to_folder(tmp_path / "written_by_fx", "Net")
    importlib.invalidate_caches()
    written = importlib.import_module("written_by_fx").Net()
    agree(lambda T, x: (written if T is ef else traced(T))(x))
    assert sorted(written.state_dict()) == ["body.0.weight", "shift"]
