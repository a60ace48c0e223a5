import pytest

import eagerflow as ef


def test_events_cover_forward_and_backward_inside_the_block_alone():
    x = ef.ones(2, 3, requires_grad=True)
    with ef.profiler.profile() as outer:
        y = x.relu()
        with ef.profiler.profile(record_shapes=False) as inner:
            y.sum().backward()
    x.tanh()
    first = outer.events()[0]
    assert (first.name, first.input_shapes, first.allocated_bytes) == ("relu", [[2, 3]], 24)
    assert first.cpu_time > 0
    assert [each.name for each in outer.events()[1:]] == [each.name for each in inner.events()]
    assert {"sum", "relu_backward"} <= {each.name for each in inner.events()}
    assert not any(each.input_shapes for each in inner.events())


def test_table_sums_by_op():
    x, y = ef.ones(2), ef.ones(3)
    with ef.profiler.profile() as profiler:
        x.exp(), y.exp(), x.sin()
    assert {each.key: each.count for each in profiler.key_averages()} == {"exp": 2, "sin": 1}
    assert len(profiler.key_averages(group_by_input_shape=True)) == 3
    table = profiler.key_averages().table(sort_by="count", row_limit=1)
    assert "exp" in table
    assert "sin" not in table
    with pytest.raises(ValueError, match="sort_by"):
        profiler.key_averages().table(sort_by="colour")


def test_a_named_block_is_an_event_outside_the_total():
    with ef.profiler.profile() as profiler, ef.profiler.record_function("nothing"):
        pass
    assert [(event.name, event.backend) for event in profiler.events()] == [("nothing", "block")]
    assert "Total: 0.000 ms" in profiler.key_averages().table()
