"""Files as older versions of PyTorch wrote them, built here opcode by opcode or by ageing today's."""

import inspect
import io
import pickle
import random
import struct
import tarfile
from unittest import mock

import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow.serialization import CheckpointError, get_unsafe_globals_in_checkpoint, safe_globals
from tests.serialization.test_damage import load, mutated, pushed, zipped
from tests.serialization.test_round_trips import OPTIMIZERS, passed, saved, some_layer

MODES = pytest.mark.parametrize("weights_only", [True, False])
PARAMETER, VARIABLE = b"ctorch.nn.parameter\nParameter\n", b"ctorch.autograd.variable\nVariable\n"


def packed(*parts):
    return b"(" + b"".join(part if type(part) is bytes else pushed(part) for part in parts) + b"t"


def tar(program, shape=(2, 2), location="cpu"):
    """Storage 11 holds 0 to 7 and storage 12 is its end. Tensor 21 is on the one, 22 on the other."""

    def tensor(key, storage, shape, strides, offset):
        entry = packed(key, storage, b"ctorch.cuda\nFloatTensor\n") + b"."
        return entry + struct.pack(
            f"<i4s{2 * len(shape) + 1}q", len(shape), b"junk", *shape, *strides, offset
        )

    members = {
        "sys_info": pickle.dumps({"protocol_version": 1000, "little_endian": True}, 2),
        "pickle": program + b".",
        "tensors": b"K\x03."
        + tensor(21, 11, shape, (1, 4), 1)
        + tensor(22, 12, (2,), (1,), 1)
        + tensor(23, None, (), (), 0),
        "storages": b"K\x01."
        + packed(11, location, b"ctorch\nFloatStorage\n")
        + b"."
        + struct.pack("<q8f", 8, *range(8))
        + pickle.dumps([(12, 11, 4, 4)], 2),
    }
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1.5
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def referred(key):
    return b"U\x02%dQ" % key  # a string of Python 2


@MODES
def test_the_tar_format(weights_only):
    weight = PARAMETER + packed(referred(21)) + b"R" + packed(True, False, None) + b"b"
    data = tar(packed(weight, referred(22), referred(22), referred(23)))
    weight, tail, again, empty = load(data, weights_only=weights_only)
    assert type(weight) is nn.Parameter and weight.requires_grad and weight.stride() == (1, 4)
    assert (weight.tolist(), tail.tolist(), empty.shape) == ([[1, 5], [2, 6]], [5, 6], (0,)) and again is tail
    tail.zero_()
    assert weight.tolist() == [[1, 0], [2, 0]] and get_unsafe_globals_in_checkpoint(io.BytesIO(data)) == []


def test_a_tar_file_is_checked_like_any_other():
    assert load(tar(referred(22), location="cuda:7"), map_location="cpu").tolist() == [5, 6]
    assert (
        load(tar(packed(b"ctorch.nn.modules.linear\nLinear\n", "a.py", "") + b"Q"), weights_only=False)
        is nn.Linear
    )
    assert get_unsafe_globals_in_checkpoint(io.BytesIO(tar(b"cos\ngetcwd\n)R"))) == ["os.getcwd"]
    for data, cause in (
        (tar(b"cos\ngetcwd\n)R"), "could run code"),
        (tar(referred(21), shape=(2, 3)), "outside"),
        (tar(referred(99)), "damaged"),
        (tar(referred(21))[:-3000].rstrip(b"\0")[:-30], "truncated"),
        (tar(referred(21))[:700], "truncated"),
    ):
        with pytest.raises(CheckpointError, match=cause):
            load(data)
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt"))
    with pytest.raises(CheckpointError, match="unpack it"):
        load(file.getvalue())


def test_a_mutated_tar_file_loads_or_raises_a_checkpoint_error():
    data, generator, refused = tar(packed(referred(21), referred(22))), random.Random(0), 0
    for _ in range(500):
        start = generator.choice([data.index(b"K\x03.("), data.index(b"K\x01.("), 0])
        try:
            load(data[:start] + mutated(data[start : start + 160], generator)[:160] + data[start + 160 :])
        except CheckpointError:
            refused += 1
    assert refused > 200


def storage(view=None):
    return packed("storage", b"ctorch\nFloatStorage\n", "0", "cpu", 4, view) + b"Q"


def with_storage(program):
    return zipped({"data.pkl": program + b".", "data/0": struct.pack("<4f", 0, 1, 2, 3)})


GEOMETRY = packed(storage(), 1, (2,), (2,))
TENSOR = b"ctorch._utils\n_rebuild_tensor\n" + GEOMETRY + b"R"
FORMS = {
    "0.1 tensor": (b"ctorch.cuda\nFloatTensor\n)R" + GEOMETRY + b"b", ef.Tensor, False),
    "0.1 parameter": (
        PARAMETER + b")\x81" + packed(TENSOR, None, None, True, False) + b"b",
        nn.Parameter,
        True,
    ),
    "0.1 variable": (VARIABLE + b")\x81" + packed(TENSOR, None, None, False, True) + b"b", ef.Tensor, False),
    "0.3 variable": (VARIABLE + packed(TENSOR) + b"R" + packed(True, False, None) + b"b", ef.Tensor, True),
    "0.3 frozen": (
        PARAMETER + packed(TENSOR) + b"R" + packed(False, False, None) + b"b",
        nn.Parameter,
        False,
    ),
    "0.3 view": (TENSOR.replace(GEOMETRY, packed(storage(("9", 1, 3)), 0, (2,), (2,))), ef.Tensor, False),
    "0.4 parameter": (PARAMETER + packed(TENSOR, True) + b"R", nn.Parameter, True),
}


@MODES
@pytest.mark.parametrize("form", FORMS)
def test_old_forms_of_tensor(form, weights_only):
    program, cls, requires_grad = FORMS[form]
    tensor = load(with_storage(program), weights_only=weights_only)
    assert (type(tensor), tensor.tolist(), tensor.requires_grad) == (cls, [1, 3], requires_grad)
    if requires_grad:
        tensor.square().sum().backward()
        assert tensor.grad.tolist() == [2, 6]


@pytest.mark.parametrize(
    "program",
    [
        b"ctorch\nFloatTensor\n" + packed(2**40) + b"R",
        PARAMETER + packed(2**40) + b"R",
        TENSOR + packed(storage(), 3, (2,), (1,)) + b"b",
        TENSOR + packed(1, None, None, True, False) + b"b",
        TENSOR + b"}" + pushed("_ef_memory") + b"Nsb",
        TENSOR.replace(GEOMETRY, packed(storage(("9", -1, 3)), 1, (2,), (1,))),
        b"ctorch.serialization\n_get_layout\n" + packed("torch.save") + b"R",
        b"cos\ntorch.save\n",
    ],
    ids=range(8),
)
def test_old_forms_open_no_door(program):
    with pytest.raises(CheckpointError):
        load(with_storage(program))


@MODES
def test_constants(weights_only):
    def loaded(value):
        return ef.load(io.BytesIO(saved(value, torch, pickle_protocol=4)), weights_only=weights_only)

    for name in ("strided", "sparse_coo", "channels_last", "preserve_format", "FloatTensor"):
        assert loaded(getattr(torch, name)) is passed(getattr(ef, name)) is getattr(ef, name)
    kinds = torch.dtype, torch.layout, torch.qscheme
    constants = [each for each in vars(torch).values() if isinstance(each, kinds) and each is not torch.qint8]
    assert passed(loaded(constants), ef, torch) == constants
    assert (
        loaded(torch.per_tensor_affine) is ef.per_tensor_affine and repr(loaded(torch.int4)) == "torch.int4"
    )
    assert loaded(torch.tensor([1.0, 3.0, 2.0]).topk(2)).indices.tolist() == [1, 2]


def aged(layer, lacks="", **had):
    """PyTorch's layer without some attributes and with others, loaded here."""
    state = layer.__getstate__() | had
    for name in lacks.split():
        for members in (state, layer._parameters, layer._buffers):
            members.pop(name, None)
    with mock.patch.object(layer, "__getstate__", lambda: state):
        return passed(layer, torch, weights_only=False)


@pytest.mark.filterwarnings("ignore")
def test_every_layer_finds_the_options_that_its_file_lacks():
    checked = 0
    for name, cls in vars(nn).items():
        if not isinstance(cls, type) or name.startswith("Lazy") or not issubclass(cls, nn.Module):
            continue
        ours, theirs = some_layer(ef, name), some_layer(torch, name)
        if ours is None or theirs is None:
            continue
        assert set(vars(aged(theirs))) <= {*vars(ours), *dir(theirs), *theirs._modules}, name
        arguments = inspect.signature(cls.__init__).parameters.values()
        options = {
            each.name: each.default for each in arguments if vars(ours).get(each.name, 0.123) is each.default
        }
        loaded = aged(theirs, " ".join(options.keys() - {*theirs._buffers, "align_corners"}))
        assert {option: getattr(loaded, option) for option in options} == options, name
        checked += len(options)
    assert checked > 200


BEFORE_1_5 = "_reversed_padding_repeated_twice _non_persistent_buffers_set"
# How to build it, what its old form lacked, and what that had.
LAYERS = [
    (lambda nn: nn.Conv1d(4, 2, 3), f"padding_mode dilation output_padding transposed {BEFORE_1_5}", {}),
    (lambda nn: nn.Conv1d(4, 2, 3, 1, 1, padding_mode="circular"), BEFORE_1_5, {"padding": (2,)}),
    (lambda nn: nn.Conv1d(4, 2, 3, 1, 1), BEFORE_1_5, {"padding_mode": "reflect"}),
    (lambda nn: nn.BatchNorm1d(4), "num_batches_tracked track_running_stats", {}),
    (lambda nn: nn.InstanceNorm1d(4), "num_batches_tracked track_running_stats", {}),
    (lambda nn: nn.RNN(4, 3, nonlinearity="relu"), "nonlinearity proj_size _flat_weights_names", {}),
    (
        lambda nn: nn.LSTM(4, 3, 2, bidirectional=True),
        "_all_weights _flat_weights_names",
        {"all_weights": []},
    ),
    (lambda nn: nn.Upsample(None, 1.7, "linear", False, True), f"recompute_scale_factor {BEFORE_1_5}", {}),
    (lambda nn: nn.Upsample(None, 1.7, "linear"), "recompute_scale_factor", {}),
    (
        lambda nn: nn.Upsample(7, None, "linear", True),
        f"recompute_scale_factor align_corners {BEFORE_1_5}",
        {},
    ),
    (lambda nn: nn.MSELoss(reduction="sum"), "reduction", {"size_average": False}),
    (lambda nn: nn.MSELoss(reduction="none"), "reduction", {"size_average": True, "reduce": False}),
    (lambda nn: nn.MSELoss(), "", {"reduction": "elementwise_mean"}),
    (lambda nn: nn.MultiheadAttention(4, 2), "kdim vdim _qkv_same_embed_dim q_proj_weight batch_first", {}),
]


@pytest.mark.parametrize(("build", "lacks", "had"), LAYERS)
def test_an_old_layer_computes_what_it_did(build, lacks, had):
    def output(T, layer):
        count = {"MSELoss": 2, "MultiheadAttention": 3}.get(type(layer).__name__, 1)
        result = layer(*[T.arange(32.0).view(2, 4, 4).add(shift).sin() for shift in range(count)])
        return (result[0] if isinstance(result, tuple) else result).flatten().tolist()

    torch.manual_seed(0)
    layer = build(torch.nn)
    expected, keys = output(torch, layer), list(layer.state_dict())
    loaded = aged(layer, lacks, **had)
    assert output(ef, loaded) == pytest.approx(expected, abs=1e-5) and list(loaded.state_dict()) == keys


def test_old_containers_and_what_cannot_be_kept():
    weight = torch.nn.Parameter(torch.ones(1))
    assert len(aged(torch.nn.ParameterList([weight]), "_size")) == 1
    assert list(aged(torch.nn.ParameterDict({"a": weight}), "_keys")) == ["a"]
    with pytest.raises(CheckpointError, match="lopsided"):
        aged(torch.nn.Conv1d(1, 1, 2, 1, 1, padding_mode="circular"), BEFORE_1_5)
    with pytest.raises(CheckpointError, match="register_backward_hook"):
        aged(torch.nn.ReLU(), "_is_full_backward_hook", _backward_hooks={0: print})


def test_a_thnn_backend_is_dropped():
    from torch.nn.backends.thnn import _get_thnn_function_backend

    class Backend:
        def __reduce__(self):
            return _get_thnn_function_backend, ()

    layer = torch.nn.Linear(1, 1)
    layer._backend = Backend()
    with safe_globals([nn.Linear]):
        assert not hasattr(passed(layer, torch), "_backend")


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        (b"torch.nn.modules.linear\n_LinearWithBias", nn.Linear),
        (b"torch.nn.modules.loss\nNLLLoss2d", nn.NLLLoss),
        (b"torch._C._linalg\nlinalg_norm", ef.linalg.norm),
        (b"torchvision.models.resnet\nBasicBlock", ef.vision.models.resnet.BasicBlock),
        (b"torchvision.models.mobilenet\nMobileNetV2", ef.vision.models.MobileNetV2),
        (b"torch.vision.models\nResNet", ef.vision.models.ResNet),
    ],
)
def test_other_names_for_what_eagerflow_has(name, meaning):
    assert load(zipped({"data.pkl": b"c" + name + b"\n."}), weights_only=False) is meaning
    assert passed(meaning, weights_only=False) is meaning and b"torch.vision" not in saved(meaning)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_whole_optimizer_finds_the_options_that_its_file_lacks(name):
    weight = torch.nn.Parameter(torch.ones(2))
    theirs = getattr(torch.optim, name)([weight], lr=0.1)
    state = {"state": theirs.state, "param_groups": [{"params": [weight], "lr": 0.1}]}
    with mock.patch.object(theirs, "__getstate__", lambda: state):
        loaded, ours = passed((weight, theirs), torch, weights_only=False)
    for parameter, optimizer in ((weight, theirs), (loaded, ours)):
        parameter.square().sum().backward()
        optimizer.step()
    assert loaded.tolist() == pytest.approx(weight.tolist(), abs=1e-6)
