"""What tutorials and public repositories import or print, each beside PyTorch's."""

import collections
import copy
import io
import pickle

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.compat.test_launcher import launch, python
from tests.surface.test_nn_extras import both, part
from tests.surface.test_seldom import agree, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("settings", [(1, 0, 1, 1), (2, 1, 2, 2)])
def test_gradients_of_convolutions(rank, settings):
    def program(T, x):
        input = x.view(2, 4, 6, *[1] * (rank - 1)) * noise(T, *[6] * rank)
        weight = noise(T, 2, 4 // settings[-1], *[2] * rank) * x[0, 0, 0]
        grad = getattr(T.nn.functional, f"conv{rank}d")(input, weight, None, *settings).sin()
        return (
            getattr(T.nn.grad, f"conv{rank}d_input")(input.shape, weight, grad, *settings),
            getattr(T.nn.grad, f"conv{rank}d_weight")(input, weight.shape, grad, *settings),
        )

    agree(program)


def test_a_gradient_of_another_shape_is_refused():
    with pytest.raises(RuntimeError, match=r"conv1d_input: expected a grad_output of shape \(1, 1, 8\)"):
        ef.nn.grad.conv1d_input((1, 1, 9), ef.ones(1, 1, 2), ef.ones(1, 1, 3))
    with pytest.raises(RuntimeError, match="conv2d_weight: expected an input and a weight of 4"):
        ef.nn.grad.conv2d_weight(ef.ones(1, 1, 9), (1, 1, 2), ef.ones(1, 1, 8))


def test_sobol_points():
    def program(T, _):
        engine = part(T, "quasirandom").SobolEngine(7)
        drawn = [engine.draw_base2(2), engine.draw(3, dtype=T.float64), engine.fast_forward(5).draw(9)]
        with pytest.raises(ValueError, match="power of"):
            engine.draw_base2(1)
        return *drawn, engine.num_generated, engine.reset().draw(2, out=T.empty(0)), repr(engine)

    agree(program)
    engine = part(ef, "quasirandom").SobolEngine
    first, again, other = (engine(3, True, seed).draw(64) for seed in (1, 1, None))
    assert first.equal(again) and not first.equal(other)
    assert (other * 64).long().sort(0).values.T.tolist() == [list(range(64))] * 3


@pytest.mark.parametrize(
    "name", ["cummax", "cummin", "kthvalue", "max", "median", "min", "mode", "nanmedian", "sort", "topk"]
)
def test_results_print_and_are_saved_as_pytorchs(name):
    arguments = (1,) if name in ("kthvalue", "topk") else (-1,)
    ours, theirs = (getattr(T.tensor([[1.0, 3, 2]]), name)(*arguments) for T in (ef, torch))
    assert type(ours) is getattr(part(ef, "return_types"), name)
    for each in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), type(ours)(ours):
        assert repr(each).replace("eagerflow.", "torch.") == repr(theirs)
    ef.save(ours, file := io.BytesIO())
    assert repr(ef.load(io.BytesIO(file.getvalue()))) == repr(ours)
    assert repr(torch.load(io.BytesIO(file.getvalue()), weights_only=False)) == repr(theirs)


def test_return_types_have_pytorchs_fields():
    ours = part(ef, "return_types")
    for name in ours.__all__:
        assert getattr(ours, name)._fields == getattr(torch.return_types, name).__match_args__


@both
def test_collation_takes_new_types(T, monkeypatch):
    collate = part(T, "utils.data._utils.collate")
    batch = [{"span": range(2), "x": (1.0, "a")}, {"span": range(3), "x": (2.0, "b")}]
    monkeypatch.setitem(collate.default_collate_fn_map, range, lambda each, **_: sum(map(len, each)))
    found = collate.default_collate(batch)
    assert found["span"] == 5 and found["x"][0].dtype == T.float64 and found["x"][1] == ("a", "b")
    own = {(int, float): lambda each, collate_fn_map: max(each)}
    assert collate.collate([(1, 2.5), (3, 0.5)], collate_fn_map=own) == [3, 2.5]


@both
def test_typed_storages(T, tmp_path):
    assert T.ByteTensor(T.ByteStorage.from_buffer(b"ab")).tolist() == [97, 98]
    assert T.ShortStorage.from_buffer(b"\x01\x02", "big").tolist() == [258]
    assert T.FloatStorage([1, 2]).tolist() == [1, 2] and T.LongStorage(3).nbytes() == 24
    assert isinstance(T.ones(1).storage(), T.FloatStorage) and T.ones(1).int().storage_type() is T.IntStorage
    assert not isinstance(T.ones(1).storage(), T.DoubleStorage)
    np.arange(4, dtype="int32").tofile(path := str(tmp_path / "numbers"))
    assert T.IntTensor(T.IntStorage.from_file(path, False, 3)).tolist() == [0, 1, 2]


def test_what_subclasses_of_layers_call():
    def program(T, x):
        layer, order = T.nn.LSTM(6, 5, 2, batch_first=True, proj_size=3).double(), T.tensor([1, 0])
        state = noise(T, 2, 2, 3), noise(T, 2, 2, 5)
        layer.check_forward_args(x, state, None)
        for wrong in (x[0], state), (x[..., 1:], state), (x, state[::-1]):
            with pytest.raises(RuntimeError):
                layer.check_forward_args(*wrong, None)
        extra = T.nn.ConvTranspose1d(4, 1, 3, 2)._output_padding(x, [14], [2], [0], [3], 1)
        sizes = [layer.get_expected_hidden_size(x, each) for each in (None, T.tensor([7, 1]))]
        return *layer.permute_hidden(state, order), list(extra), *sizes

    agree(program)


def test_older_spellings():
    def program(T, x):
        layer = T.nn.Linear(6, 4, bias=False).double()
        layer.weight.data = x[0].detach().clone()
        method = part(T, "nn.utils.weight_norm").WeightNorm.apply(layer, "weight", 0)
        layer.weight_g.data.fill_(2)
        weight = method.compute_weight(layer)
        method.remove(layer)
        return (
            T.where((x > 0).byte(), x, 2.0), x.resize(6, 8), x.resize_as(x.mT), x[0]._is_view(), x._is_view(),
            T.nn.functional.log_softmax(x, 1, _stacklevel=5), weight, layer.weight,
        )  # fmt: skip

    agree(program)


@both
def test_saved_variables_are_the_saved_tensors(T):
    class Square(T.autograd.function.InplaceFunction):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_variables[0]

    x = T.tensor(3.0, requires_grad=True)
    assert T.autograd.grad(Square.apply(x), x)[0].item() == 6


def test_scatter_and_gather():
    pair, x = collections.namedtuple("Pair", "first second"), noise(ef, 5, 2).requires_grad_()
    module = part(ef, "nn.parallel.scatter_gather")
    inputs, keywords = module.scatter_kwargs((pair(x, {"y": x * 2}), "text"), None, [-1, "cpu"])
    assert keywords == ({}, {}) and [(len(each.first), text) for each, text in inputs] == [
        (3, "text"),
        (2, "text"),
    ]
    whole = ef.nn.parallel.gather([each for each, _ in inputs], -1)
    assert whole.first.equal(x) and ef.autograd.grad(whole.second["y"].sum(), x)[0].eq(2).all()
    assert ef.nn.parallel.gather([x.sum(), x.sum()], "cpu").shape == (2,)


def test_the_overridable_functions_are_those_that_a_handler_sees():
    class Asked:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return ef.overrides.get_testing_overrides()[func](*args)

    found = ef.overrides.get_overridable_functions()
    assert ef.sin in found[ef] and ef.linalg.inv in found[ef.linalg] and ef.Tensor.view in found[ef.Tensor]
    assert ef.is_grad_enabled not in found[ef] and ef.sin(Asked()) == -1


def test_every_dim_may_be_spelled_axis():
    def program(T, x):
        for _ in range(8):  # by a shortcut, too
            found = (
                x.softmax(axis=1), T.unsqueeze(x, axis=1), x.select(axis=1, index=2), T.fft.fft(x, axis=1),
                x.sum(axis=1, keepdims=True), (x * 1).index_fill_(axis=1, index=T.tensor([1]), value=0),
            )  # fmt: skip
        return found

    agree(program)
    with pytest.raises(TypeError, match="axis"):
        ef.ones(2).sum(dim=0, axis=0)


@both
def test_a_node_shows_what_it_saved(T):
    x, w = noise(T, 3).requires_grad_(), noise(T, 3, seed=1).requires_grad_()
    assert x.pow(2).grad_fn._saved_self is x and (x * w).grad_fn._saved_other is w
    y = x.exp()
    assert y.grad_fn._saved_result.equal(y) and y.sin().grad_fn._saved_self.equal(y)
    assert not hasattr((x + w).grad_fn, "_saved_self")
    y.sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.grad_fn._saved_result  # noqa: B018


def test_hashes_and_aligned_windows():
    def program(T, x):
        hashes = [
            T.hash_tensor(x.detach()), T.hash_tensor(x.detach().float(), (0, 2), keepdim=True),
            T.hash_tensor((x * 99).int(), -1), T.hash_tensor(x[0, 0, 0] > 0),
        ]  # fmt: skip
        options = {"center": False, "return_complex": True, "align_to_window": True}
        spectra = [T.stft(x.flatten(1), 12, 2, size, x.flatten()[:size], **options) for size in (4, 7)]
        return *(str(each.tolist()) for each in hashes), *spectra

    agree(program)


def test_copies_of_a_sparse_tensors_parts():
    sparse = ef.tensor([[0.0, 2], [3, 0]]).to_sparse_csr()
    assert ef.values_copy(sparse).add_(1).tolist() == [3, 4] and sparse.values().tolist() == [2, 3]
    assert ef.col_indices_copy(sparse).tolist() == [1, 0] and ef.crow_indices_copy(sparse).tolist() == [
        0,
        1,
        2,
    ]


def test_parallel_apply_calls_each_module():
    layers, x = [ef.nn.Linear(2, 1), ef.nn.Softmax(0)], ef.ones(2)
    found = ef.nn.parallel.parallel_apply(layers, [x, ()], [{}, {"input": x}], ["cpu", None])
    assert all(each.equal(layer(x)) for each, layer in zip(found, layers, strict=True))


COPIED = """
import torch
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.autograd.gradcheck import gradcheck
from torch.cuda.amp.autocast_mode import autocast
from torch.cuda.memory import empty_cache
from torch.nn.functional import Tensor, _Reduction
from torch.nn.init import _no_grad_trunc_normal_
from torch.nn.modules.module import _addindent
from torch.quantization import DeQuantStub, QuantStub
from torch.torch_version import TorchVersion

x = torch.arange(6.0).view(2, 3).requires_grad_()
print(_unflatten_dense_tensors(_flatten_dense_tensors([x.T, x[0]]), [x, x[1]])[0].tolist())
print(torch._weight_norm(x, x[:, 1:2]).detach(), torch._shape_as_tensor(x), torch._C._get_tracing_state())
print(_Reduction.get_enum("sum"), _Reduction.legacy_get_string(False, True), _addindent("a\\nb", 2))
print(gradcheck is torch.autograd.gradcheck, TorchVersion("2.10") > "2.9", DeQuantStub()(QuantStub()(x)) is x)
print(_no_grad_trunc_normal_(torch.empty(99), 5, 1, 4, 4.5).floor().unique())
print(len(torch.__config__.show()) > 99)
loss = torch.nn.MSELoss(reduction="elementwise_mean")(x, x.detach() * 2)
torch.autograd.backward([loss], grad_variables=[torch.tensor(3.0)])
print(x.grad, torch.utils.data.ConcatDataset.cumsum(["ab", "c"]))
"""


def test_what_copied_models_import(tmp_path):
    status, theirs, errors = python("-c", COPIED, cwd=tmp_path)
    assert status == 0, errors
    assert launch(tmp_path, COPIED) == theirs
