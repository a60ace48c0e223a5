"""Timers on a clock that the statement moves, and tables of made-up times."""

import pickle

import pytest
from torch.utils import benchmark as theirs

import eagerflow as ef
from eagerflow.utils import benchmark as ours


class Clock:
    def __init__(self, *steps):
        self.now, self.steps, self.threads = 0.0, steps, []

    def run(self):
        self.now += self.steps[len(self.threads) % len(self.steps)]
        self.threads.append(ef.get_num_threads())

    def timer(self, **options):
        statement = """
            clock.run()
            torch.ones(size)
        """
        return ours.Timer(statement, "size = 2", timer=lambda: self.now, globals={"clock": self}, **options)


def test_a_timer_warms_up_and_holds_its_threads():
    clock, before = Clock(0.25), ef.get_num_threads()
    result = clock.timer(num_threads=3, label="a").timeit(10)
    assert (result.raw_times, result.median, result.label, result.title) == ([2.5], 0.25, "a", "a")
    assert clock.threads == [3] * 12 and ef.get_num_threads() == before
    assert pickle.loads(pickle.dumps(result)) == result
    assert "250.00 ms\n  1 measurement of 10 runs, 3 threads" in repr(result)


def test_ranges_end_by_time_or_by_confidence():
    seen = []
    blocked = Clock(2**-14).timer().blocked_autorange(lambda *block: seen.append(block), 0.1)
    assert seen == [(10, 10 * 2**-14)] * 164 and blocked.iqr == 0 and not blocked.has_warnings
    assert len(Clock(1).timer().adaptive_autorange().times) == 4
    noisy = Clock(1, 2, 4).timer().adaptive_autorange(max_run_time=70)
    assert sum(noisy.raw_times) == 70 and "WARNING" in repr(noisy)


@pytest.mark.parametrize("times", [[0.01], [0.01, 0.011, 0.012, 0.013, 0.02], [12.34, 12.35, 12.36, 12.37]])
def test_statistics_are_pytorchs(times):
    got, expected = (
        each.Measurement(10, times, each.TaskSpec("a", "", sub_label="b")) for each in (ours, theirs)
    )
    for name in ("median", "mean", "iqr", "significant_figures", "has_warnings", "as_row_name"):
        assert getattr(got, name) == pytest.approx(getattr(expected, name)), name
    assert ours.select_unit(got.median) == theirs.select_unit(expected.median)
    assert ours.Measurement.merge([got, got])[0].times == got.times * 2


def test_a_comparison():
    def measured(row, column, *times, threads=1):
        return ours.Measurement(1, list(times), ours.TaskSpec("", "", "", "dot", row, column, None, threads))

    table = ours.Compare([measured("big", "mul", 2e-3, threads=2), measured("small", "mul", 1.234e-3)])
    table.extend_results([measured("small", "bmm", 7e-3), measured("small", "bmm", 9e-3)])
    assert str(table).splitlines()[:8] == [
        "[---------- dot ----------]",
        "             |  mul  |  bmm",
        "1 threads: ----------------",
        "      small  |  1.2  |  8.0",
        "2 threads: ----------------",
        "      big    |  2.0  |     ",
        "",
        "Times are in milliseconds (ms).",
    ]
    table.trim_significant_figures()
    table.highlight_warnings()
    table.colorize(rowwise=True)
    assert "\033[1;92m1.234\033[0m  |  \033[1;31m8 (! 12%)\033[0m" in str(table)


def test_a_fuzzer_keeps_its_limits_and_repeats():
    fuzzer = ours.Fuzzer(
        [
            ours.FuzzedParameter("rank", 1, 2, "uniform", strict=True),
            [ours.FuzzedParameter("a", 2, 100, "loguniform")],
            ours.FuzzedParameter("b", distribution={3: 0.5, ours.ParameterAlias("a"): 0.5}),
        ],
        [ours.FuzzedTensor("x", ("a", "b"), (1, 2), max_elements=200, dim_parameter="rank")],
        [lambda values: values["a"] % 2 == 0],
        seed=0,
    )
    draws = list(fuzzer.take(30))
    for (tensors, facts, values), again in zip(draws, fuzzer.take(30)):
        x = tensors["x"]
        assert x.shape == (values["a"], values["b"])[: values["rank"]] and x.equal(again[0]["x"])
        assert facts["x"]["numel"] <= 200 and len(x) % 2 == 0 and x.is_contiguous() == (x.ndim == 1)
    assert {tuple(facts["x"]["order"]) for _, facts, _ in draws} == {(0,), (0, 1), (1, 0)}
    assert 0.3 < fuzzer.rejection_rate < 0.8


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ours.Timer(print), "as a string"),
        (lambda: ours.Timer(language="cpp"), "only Python"),
        (lambda: ours.Timer().timeit(0), "positive"),
        (lambda: ours.Compare([1.0]), "expected measurements"),
        (lambda: ours.FuzzedParameter("a", 1, None, "uniform"), "both bounds"),
        (lambda: next(ours.Fuzzer([], [], [lambda _: False]).take(1)), "loosen"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((ValueError, NotImplementedError, AssertionError), match=words):
        call()
