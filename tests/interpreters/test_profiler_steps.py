"""The profiler's schedule and options."""

import json

import pytest
import torch

import eagerflow as ef


@pytest.mark.parametrize(
    "options", [{}, {"repeat": 2, "skip_first": 3}, {"skip_first": 2, "skip_first_wait": 1}]
)
def test_a_schedule_is_pytorchs(options):
    ours, theirs = (T.profiler.schedule(wait=2, warmup=1, active=2, **options) for T in (ef, torch))
    assert [ours(step).name for step in range(20)] == [theirs(step).name for step in range(20)]


def test_each_cycle_is_handed_over_with_its_own_steps(tmp_path):
    schedule = ef.profiler.schedule(wait=1, warmup=1, active=2)
    handler = ef.profiler.tensorboard_trace_handler(tmp_path / "traces")
    with ef.profiler.profile(schedule=schedule, on_trace_ready=handler) as profiler:
        profiler.add_metadata_json("batch", "8")
        for step in range(7):
            with ef.autograd.profiler.record_function(str(step)):
                pass
            profiler.step()
    traces = [json.loads(path.read_text()) for path in sorted((tmp_path / "traces").iterdir())]
    names = [" ".join(each["name"] for each in trace["traceEvents"]) for trace in traces]
    assert names == ["ProfilerStep#2 2 ProfilerStep#3 3", "ProfilerStep#6 6 ProfilerStep#7"]
    assert traces[0]["batch"] == 8 and not ef.autograd._profiler_enabled()


def test_flops_memory_and_callers_are_recorded(tmp_path):
    x = ef.ones(4, 4)
    with ef.autograd.profiler.profile(with_flops=True, with_stack=True, profile_memory=True) as profiler:
        x @ x
        x @ x
    (average,) = profiler.key_averages()
    assert (average.flops, average.self_cpu_memory_usage, profiler.total_average().count) == (256, 128, 2)
    by_line = profiler.key_averages(group_by_stack_n=1)
    assert len(by_line) == 2 and "test_profiler_steps.py(" in by_line.table("flops", max_src_column_width=99)
    profiler.export_stacks(tmp_path / "stacks")
    assert (tmp_path / "stacks").read_text().count("callers_are_recorded;matmul ") == 2
