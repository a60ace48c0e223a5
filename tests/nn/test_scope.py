"""Parameters shared by name, and the Fill layer."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import eagerflow as ef
from eagerflow import nn


class Custom(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.w = nn.Parameter(ef.full((2, 2), value))
        self.register_buffer("mean", ef.full((2,), value))
        self.w.data.normal_()
        self.w.data = ef.full((2, 2), value)
        self.w.data[0] *= 2
        self.mean += value
        self.mean = self.mean + 1
        nn.init.orthogonal_(self.w)
        nn.init.trunc_normal_(self.w)


def built_in():
    return nn.ModuleList(
        [
            nn.Embedding(5, 4, padding_idx=0),
            nn.Linear(4, 5),
            nn.Linear(4, 4),
            nn.Conv2d(1, 2, 3),
            nn.BatchNorm2d(2),
            nn.LayerNorm(4),
            nn.LSTM(4, 4, 2, bidirectional=True),
            nn.GRUCell(4, 4),
        ]
    )


def twice(build, scope=None):
    scope, models = scope or nn.ParameterScope(), []
    for _ in range(2):
        with scope:
            models.append(build())
    return models


def assert_shared(first, second):
    ours, theirs = (model.state_dict(keep_vars=True) for model in (first, second))
    assert ours and list(ours) == list(theirs)
    assert all(ours[key] is theirs[key] for key in ours)


def values(model):
    return [tensor.tolist() for tensor in model.state_dict().values()]


def test_what_exists_is_not_allocated_drawn_or_written(monkeypatch):
    scope = nn.ParameterScope()
    with scope:
        first = built_in()
    for tensor in first.state_dict().values():
        tensor.add_(3)
    before, addresses = values(first), [p.data_ptr() for p in first.parameters()]
    ef.manual_seed(1)
    with scope, monkeypatch.context() as patch, ef.profiler.profile() as profile:
        patch.delattr(ef, "empty")
        second = built_in()
    drawn = ef.rand(3)
    ef.manual_seed(1)
    assert ef.equal(drawn, ef.rand(3))
    assert not sum(event.allocated_bytes for event in profile.events())
    assert_shared(first, second)
    assert values(second) == before
    assert [p.data_ptr() for p in second.parameters()] == addresses
    assert scope["lstm_0.weight_ih_l0"] is second[6].weight_ih_l0
    assert scope["linear_1.bias"] is second[2].bias


def test_users_own_modules_and_initialisers():
    scope = nn.ParameterScope()
    with scope:
        first = Custom(1.0)
    assert first.mean.tolist() == [3, 3]
    before = values(first)
    ef.manual_seed(1)
    with scope:
        second = Custom(7.0)
    drawn = ef.rand(3)
    ef.manual_seed(1)
    assert ef.equal(drawn, ef.rand(3))
    assert_shared(first, second)
    assert values(first) == before
    assert list(scope) == ["custom_0.w", "custom_0.mean"]


def test_ties_and_deep_copied_layers_are_shared_too():
    def build():
        embedding, head = nn.Embedding(5, 4), nn.Linear(4, 5)
        head.weight = embedding.weight
        return nn.Sequential(embedding, head, copy.deepcopy(head))

    first, second = twice(build)
    assert_shared(first, second)
    assert second[0].weight is second[1].weight is not second[2].weight


def test_new_layers_of_a_later_model_are_initialised():
    scope = nn.ParameterScope()
    with scope:
        nn.Linear(2, 2)
    with scope:
        old, new = nn.Linear(2, 2), nn.Linear(2, 2)
        nn.init.ones_(old.bias)
        nn.init.ones_(new.bias)
    assert old.bias.tolist() != new.bias.tolist() == [1, 1]


def test_named_blocks_count_apart_and_nest():
    scope = nn.ParameterScope()
    with scope:
        outer = nn.Linear(1, 1, bias=False)
        with scope.named("encoder"):
            encoder = nn.Linear(1, 2, bias=False)
            nn.init.ones_(outer.weight)
            with scope.named("inner"):
                nn.Linear(1, 3, bias=False)
        nn.Linear(1, 4, bias=False)
    with scope.named("encoder"):
        assert nn.Linear(1, 2, bias=False).weight is encoder.weight
    assert outer.weight.item() == 1
    names = ["linear_0", "encoder.linear_0", "encoder.inner.linear_0", "linear_1"]
    assert list(scope) == [f"{name}.weight" for name in names]


def test_a_layer_of_a_named_block_can_be_finished_after_it():
    def build():
        with scope.named("encoder"):
            layer = nn.Linear(1, 1)
        layer.gain = nn.Parameter(ef.ones(1))
        return layer

    scope = nn.ParameterScope()
    assert_shared(*twice(build, scope))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(2, 4), r"linear_0.weight.*\(3, 2\).*\(4, 2\)"),
        (lambda: nn.Linear(2, 3, dtype=ef.float64), "linear_0.weight.*float32.*float64"),
        (lambda: nn.ParameterList([ef.ones(2)]), r"parameterlist_0.0.*\(1,\).*\(2,\)"),
    ],
)
def test_a_mismatch_gives_the_name_and_both_and_the_block_closes(build, message):
    scope = nn.ParameterScope()
    with scope:
        first = nn.Linear(2, 3)
        nn.ParameterList([ef.ones(1)])
    with pytest.raises(ValueError, match=message), scope:
        build()
    assert nn.init.ones_(first.bias).tolist() == [1, 1, 1]
    assert nn.Linear(2, 3).weight is not first.weight


@pytest.mark.parametrize(
    "write",
    [
        lambda model: model.load_state_dict(model.state_dict()),
        lambda model: model.load_state_dict(model.state_dict(), assign=True),
        lambda model: ef.optim.SGD(model.parameters(), lr=1).step(),
        lambda model: ef.optim.Adam(model.parameters()).step(),
        lambda model: model.double(),
    ],
)
def test_writes_that_must_not_be_lost_raise_inside_the_block(write):
    scope = nn.ParameterScope()
    with scope:
        model = nn.Linear(2, 2)
        model(ef.ones(2)).sum().backward()
        model.load_state_dict(model.state_dict())
    with scope, pytest.raises(RuntimeError, match="leave the `with` block first"):
        write(model)
    write(model)


def test_other_threads_are_outside_the_block():
    scope = nn.ParameterScope()
    with scope:
        first = nn.Linear(1, 1)
    with scope, ThreadPoolExecutor(1) as pool:
        assert pool.submit(nn.Linear, 1, 1).result().weight is not first.weight
        pool.submit(nn.init.ones_, first.bias).result()
        assert nn.Linear(1, 1).bias.item() == 1


def test_sharing_survives_conversion():
    first, second = twice(built_in)
    first.double()
    assert_shared(first, second)
    assert second[4].running_mean.dtype == ef.float64


def test_fill_gives_its_data_afresh():
    data = ef.arange(4.0)
    layer = nn.Fill((2, 2), data)
    data.zero_()
    layer().zero_()
    assert layer().tolist() == [[0, 1], [2, 3]]
    assert layer.double()().dtype == ef.float64
    assert nn.Fill(3, 7)().tolist() == [7, 7, 7]
    with pytest.raises(ValueError):
        nn.Fill((2, 2), [1, 2, 3])


def test_fill_once_keeps_writes_through_conversion_loading_and_the_scope():
    def build():
        return nn.Fill((2,), [1.0, 2.0], run_once=True)

    scope = nn.ParameterScope()
    with scope:
        layer = build()
    assert layer().add_(1) is layer()
    loaded = build()
    loaded.load_state_dict(layer.state_dict())
    with scope:
        shared = build()
    assert shared() is layer()
    assert loaded().tolist() == layer.double()().tolist() == [2, 3]
    assert shared().dtype == ef.float64
