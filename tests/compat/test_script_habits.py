"""Small things that PyTorch scripts import or call on their way to the real work."""

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn.parallel import DistributedDataParallel


def test_distributed_imports_and_asks_for_a_process_group():
    assert not ef.distributed.is_initialized()
    assert not isinstance(nn.ReLU(), DistributedDataParallel)
    for call in (
        lambda: ef.distributed.all_reduce(ef.ones(1), op=ef.distributed.ReduceOp.SUM),
        lambda: DistributedDataParallel(nn.ReLU(), device_ids=[0]),
    ):
        with pytest.raises(ValueError, match="call init_process_group"):
            call()


def test_compiler_disable_keeps_the_function():
    assert ef.compiler.disable(len)("ab") == ef.compiler.disable(recursive=False)(len)("ab") == 2
    assert not ef.compiler.is_compiling()


def test_interop_threads_leave_the_team_alone():
    team, before = ef.get_num_threads(), ef.get_num_interop_threads()
    ef.set_num_interop_threads(team + 1)
    assert (ef.get_num_threads(), ef.get_num_interop_threads()) == (team, team + 1)
    ef.set_num_interop_threads(before)
    with pytest.raises(RuntimeError, match="set_num_interop_threads: expected a positive"):
        ef.set_num_interop_threads(0)


def test_the_older_backward_hook_sees_the_gradient_of_the_output():
    layer, seen = nn.Linear(2, 1), []
    with pytest.warns(FutureWarning, match="register_full_backward_hook"):
        layer.register_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].tolist()))
    (3 * layer(ef.ones(1, 2))).sum().backward()
    assert seen == [[[3.0]]]


def test_split_takes_each_spelling_of_its_lengths():
    x = ef.arange(3)
    for parts in (x.split(split_size=2), ef.split(x, split_size_or_sections=2), x.split([2, 1], axis=0)):
        assert [part.tolist() for part in parts] == [[0, 1], [2]]


def test_constant_pad_nd_and_isreal():
    assert ef.constant_pad_nd(ef.arange(3), (1, -1), 7).tolist() == [7, 0, 1]
    assert ef.tensor([1, 1j]).isreal().tolist() == [True, False]
    assert ef.isreal(ef.tensor([ef.nan])).tolist() == [True]


def test_attention_takes_its_extra_key_and_value_as_vectors():
    layer, x = nn.MultiheadAttention(4, 2, add_bias_kv=True), ef.randn(3, 2, 4)
    expected = layer(x, x, x)[0]
    layer.bias_k, layer.bias_v = nn.Parameter(layer.bias_k.flatten()), nn.Parameter(layer.bias_v.flatten())
    assert ef.equal(layer(x, x, x)[0], expected)


def test_copysign_has_a_gradient_at_zero_and_infinity():
    x = ef.tensor([1.0, -2.0, 0.0, ef.inf], requires_grad=True)
    x.copysign(-0.0).sum().backward()
    assert x.grad.tolist() == [-1, 1, 0, -1]
