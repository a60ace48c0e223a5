"""Running a function without calling it."""

import pytest

import eagerflow as ef
from eagerflow._graph.replay import Replay


def counted(function):
    calls = []
    return Replay(lambda *tensors: (calls.append(1), function(*tensors))[1]), calls


def test_one_call_serves_all_tensors_of_a_spec():
    def function(ids, table, scale):
        rows = table[ids] * scale + ef.tensor([1.0])
        return rows.T, rows[1:], rows.sum()

    replay, calls = counted(function)
    for step in range(5):
        given = ef.randint(9, (4,)), ef.randn(20, 6)[step : step + 9, ::2], ef.randn(1).expand(3)
        results = replay(*given)
        ef.testing.assert_close(results, function(*given), check_stride=True)
    assert len(calls) == 1 and results[0].untyped_storage().data_ptr() == results[0].data_ptr()
    with pytest.raises(IndexError, match="out of bounds"):
        replay(ef.full((4,), 9), *given[1:])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + ef.rand(3),),
        lambda x: (x.add_(1) * 2,),
        lambda x: (x * x.sum().item(),),
        lambda x: (x[x > 1],),
        lambda x: (x,),
        lambda x: (x + (step := ef.tensor([1.0])), x * step.add_(1)),
        lambda x: (x + (step := ef.empty(3).fill_(2)), x * step[1:].zero_().sum()),
        lambda x: (x.unsqueeze_(0) * 2,),
        lambda x: ((y := x * 2)[1:].zero_(), y),
        lambda x: (ef.zeros(5).index_add_(0, x.long(), x),),
    ],
)
def test_what_cannot_be_replayed_is_called(function):
    results = []
    for each in (function, Replay(function)):
        ef.manual_seed(0)
        given = [ef.arange(3.0) + step % 2 for step in range(4)]
        results.append(([each(x) for x in given], given))
    ef.testing.assert_close(*results)


def test_a_result_may_require_gradients():
    assert Replay(lambda x: ((x * 2).requires_grad_(),))(ef.ones(2))[0].requires_grad


def test_gradients_and_autocast():
    replay, weight = Replay(lambda x, w: (x @ w,)), ef.ones(2, 2)
    assert replay(ef.ones(2, 2), weight)[0].grad_fn is None
    replay(ef.ones(2, 2), weight.requires_grad_())[0].sum().backward()
    assert weight.grad.tolist() == [[2, 2], [2, 2]]
    with ef.no_grad(), ef.autocast("cpu"):
        assert replay(ef.ones(2, 2), weight)[0].dtype is ef.bfloat16
