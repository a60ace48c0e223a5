"""The profiler's memory, blocks and steps, as PyTorch's recipe uses them."""

import json

import pytest

import eagerflow as ef
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow.profiler import ProfilerActivity, profile, record_function, schedule

SIZE = 4 * 100_000


def test_the_peak_counts_what_is_alive_at_once(tmp_path):
    old = ef.ones(100_000)
    with profile(profile_memory=True) as profiler:
        for _ in range(3):
            a, b = old + 1, old.exp()
            a[1:].add_(old[1:])
            del a, b
        kept = ef.relu(ef.exp(ef.sin(old)))
    del kept
    assert profiler.peak_memory == 2 * SIZE
    buffers = 7 if CAN_REUSE else 9  # so watching stopped no reuse
    assert profiler.total_average().cpu_memory_usage == buffers * SIZE
    assert "Peak: 800.0 kB" in profiler.key_averages().table(sort_by="self_cpu_memory_usage")
    profiler.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    totals = [each["args"]["Total Allocated"] / SIZE for each in events if each["name"] == "[memory]"]
    assert totals == [1, 2, 1, 0] * 3 + ([1] if CAN_REUSE else [1, 2, 1, 2, 1])
    assert profile().peak_memory is None


def test_the_peak_shows_what_the_tape_keeps():
    def peak(requires_grad):
        x = ef.ones(100_000, requires_grad=requires_grad)
        with profile(profile_memory=True) as profiler:
            for _ in range(8):
                x = x.sin()
        return profiler.peak_memory

    assert (peak(False), peak(True)) == (2 * SIZE, 8 * SIZE)


@pytest.mark.parametrize("accumulates", [False, True])
def test_each_recorded_step_is_a_block_that_holds_its_ops(accumulates):
    kept, steps = [], schedule(wait=1, warmup=0, active=2)
    with profile(schedule=steps, profile_memory=True, acc_events=accumulates) as profiler:
        for step in range(6):
            with record_function("work"):
                kept.append(ef.ones(100_000))
            if step < 5:
                profiler.step()
    rows, count = {each.key: each for each in profiler.key_averages()}, 4 if accumulates else 2
    step, work = rows["ProfilerStep*"], rows["work"]
    assert (step.count, step.cpu_memory_usage, step.self_cpu_memory_usage) == (count, count * SIZE, 0)
    assert step.self_cpu_time_total == pytest.approx(step.cpu_time_total - work.cpu_time_total, abs=0.01)
    assert profiler.events()[-1].name == "ProfilerStep#5" and profiler.peak_memory == 2 * SIZE
    table = profiler.key_averages().table("self_cuda_time_total", top_level_events_only=True, time_unit="s")
    assert "ProfilerStep*" in table and "work" not in table and "Total s" in table


def test_collection_pauses():
    x = ef.ones(2)
    with pytest.warns(UserWarning, match="no XPU"):
        profiler = profile(activities=[ProfilerActivity.CPU, ProfilerActivity.XPU])
    with profiler:
        profiler.toggle_collection_dynamic(False, [ProfilerActivity.CPU])
        x.sin()
        profiler.toggle_collection_dynamic(True, [ProfilerActivity.CPU])
        x.cos()
    assert [each.name for each in profiler.events()] == ["cos"]
