"""The private parts of a module that libraries read and write."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn.modules import module as every_module
from eagerflow.utils.hooks import RemovableHandle


def test_the_attributes_are_pytorchs():
    torch = pytest.importorskip("torch")
    ours, theirs = vars(nn.BatchNorm1d(2)), vars(torch.nn.BatchNorm1d(2))
    assert {name: type(each) for name, each in ours.items()} == {n: type(e) for n, e in theirs.items()}
    assert vars(nn.Linear(1, 1).weight) == {}


@pytest.mark.parametrize("kind", ["_parameters", "_buffers", "_modules"])
@pytest.mark.parametrize("mapping", [dict, OrderedDict, type("Own", (dict,), {"__getitem__": lambda *_: 7})])
def test_the_dicts_are_the_only_place_of_members(kind, mapping):
    module, members = nn.Module(), mapping()
    setattr(module, kind, members)
    for value in (1, 2, None):
        members["x"] = value
        assert module.x == members["x"] and "x" in dir(module)
    vars(module)["x"] = "in front"
    assert module.x == "in front"
    del vars(module)["x"], members["x"]
    assert not hasattr(module, "x")


def test_a_copy_of_the_attributes_shares_the_members():
    layer, shell = nn.Linear(2, 2), nn.Linear.__new__(nn.Linear)
    vars(shell).update(vars(layer))
    layer._parameters["bias"] = None
    assert shell.bias is None and not shell(ef.zeros(2)).any()


def test_a_class_may_change_its_lookup_after_its_first_use():
    class Layer(nn.Linear):
        pass

    layer = Layer(1, 1)
    weight = layer.weight
    with mock.patch.object(nn.Module, "__getattr__", lambda self, name: name):
        assert layer.weight == "weight"
    assert layer.weight is weight and layer.weight is weight
    Layer.__getattribute__ = lambda self, name: 1 if name == "bias" else object.__getattribute__(self, name)
    assert layer.weight is weight and layer.bias == 1


def test_a_property_that_fails_falls_back_on_the_member():
    class Wrapper(nn.Module):
        inner = property(lambda self: self.absent)
        broken = property(lambda self: 1 / 0)

    wrapper, inner = Wrapper(), nn.ReLU()
    wrapper.inner = inner
    assert wrapper.inner is inner and wrapper.inner is inner
    with pytest.raises(ZeroDivisionError):
        _ = wrapper.broken


def test_hooks_are_stored_bare_with_their_options_beside_them():
    layer, hook = nn.Identity(), lambda module, args, kwargs, output: output + 1
    handle = layer.register_forward_hook(hook, with_kwargs=True)
    assert layer._forward_hooks == {handle.id: hook} and layer._forward_hooks_with_kwargs == {handle.id: True}
    other = nn.Identity()
    other._forward_hooks, other._forward_hooks_with_kwargs = layer._forward_hooks, {handle.id: True}
    assert other(ef.zeros(())).item() == 1
    handle.remove()
    assert not layer._forward_hooks_with_kwargs and other(ef.zeros(())).item() == 0


def test_a_handle_can_be_made_for_any_dict():
    hooks, options = OrderedDict(), {}
    with RemovableHandle(hooks, extra_dict=options) as handle:
        hooks[handle.id] = options[handle.id] = print
    assert not hooks and not options


def note_loader(module, state, *rest):
    state["loader"] = module


def test_load_hooks_are_called_without_the_module_and_do_not_keep_it():
    layer, state = nn.ReLU(), {}
    layer.register_load_state_dict_pre_hook(note_loader)
    for each in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        next(iter(each._load_state_dict_pre_hooks.values()))(state, "", {}, True, [], [], [])
        assert state["loader"] is each
    gc.disable()
    try:
        layer = weakref.ref(layer)
        assert layer() is None
    finally:
        gc.enable()


def test_an_override_of_call_impl_is_called():
    class Doubled(nn.ReLU):
        def _call_impl(self, input):
            return super()._call_impl(input) * 2

    assert nn.Sequential(Doubled())(ef.ones(())).item() == 2


def test_super_of_module_sets_a_plain_attribute():
    model = nn.Sequential(nn.ReLU())
    super(nn.Module, model).__setattr__("activation", nn.Tanh())
    super(nn.Module, model).__init__()
    assert len(model) == 1 and type(model.activation) is nn.Tanh


def test_call_super_init():
    class Named:
        def __init__(self, name):
            self.name = name

    class Layer(nn.Module, Named):
        call_super_init = True

    assert Layer(name="one").name == "one"
    with pytest.raises(TypeError, match="takes no arguments"):
        nn.Module(1)


def test_registration_hooks_may_replace_what_is_registered():
    with (
        every_module.register_module_parameter_registration_hook(
            lambda module, name, each: nn.Parameter(each.double())
        ),
        every_module.register_module_buffer_registration_hook(lambda module, name, each: each.half()),
        every_module.register_module_module_registration_hook(lambda module, name, each: nn.Tanh()),
    ):
        module = nn.Module()
        module.a, module.b, module.c = nn.Parameter(ef.ones(1)), nn.Buffer(ef.ones(1)), nn.ReLU()
    assert (module.a.dtype, module.b.dtype, type(module.c)) == (ef.float64, ef.float16, nn.Tanh)


def test_modules_that_version_0_1_pickled_keep_their_hooks():
    path = Path(__file__).parents[1] / "serialization/fixtures/0.1.0/hooked.pickle"
    model, handle, scaler = pickle.loads(path.read_bytes())
    assert list(model._modules) == ["0", "1", "2"] and "0" not in vars(model)
    model.load_state_dict({}, strict=False)
    assert model.loaded == "loaded"
    assert model(ef.ones(1, 2))[0].shape == (1, 3) and model.called == "with kwargs"
    handle.remove()
    assert not model._forward_hooks
    scaler.update(2.0)
    assert scaler.get_scale() == 2


def note_load(module, *arguments):
    module.loaded = "loaded"


def note_call(module, args, kwargs, output):
    module.called = "with kwargs"


@pytest.mark.parametrize("padding", ["same", "valid", (1, 2)])
def test_a_convolution_states_its_margins_as_pytorchs_does(padding):
    torch = pytest.importorskip("torch")
    ours, theirs = (T.nn.Conv2d(1, 1, (2, 3), padding=padding, dilation=(1, 2)) for T in (ef, torch))
    assert ours._reversed_padding_repeated_twice == list(theirs._reversed_padding_repeated_twice)
