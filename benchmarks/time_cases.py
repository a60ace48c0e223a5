"""Times the usual cases in one library at one size, and prints them for `width.py`."""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cases.survey import all_cases, describe, leaves_of, matches
from cases.table import Case, Style, T, c, sized, styled

STYLES: dict[str, dict[str, Any]] = {
    "float32": {},
    "backward": {"gradients": True},
    "strided": {"strided": True},
    "float64": {"dtype": T.float64},
    "bfloat16": {"dtype": T.bfloat16},
    "int64": {"dtype": T.int64},
}
WHOLE_NUMBERS = ("elementwise", "reductions", "sorting", "indexing", "shapes")  # the groups timed in int64
BATCH, SECONDS = 1e-4, sized(2e-3, 6e-4)  # of one reading of the clock, and of a case
WARM_CALLS, SLOW = sized(1, 8), 0.02


def seconds_of(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return time.perf_counter() - start


def microseconds(call: Callable[[], Any]) -> float:
    """The median of at least three batches, or the second call if the first is slow."""
    if (once := seconds_of(call, WARM_CALLS) / WARM_CALLS) > SLOW and (once := seconds_of(call, 1)) > SLOW:
        return 1e6 * once
    count = max(1, int(BATCH / once))
    batches = [seconds_of(call, count) for _ in range(3)]
    while sum(batches) < SECONDS:
        batches.append(seconds_of(call, count))
    return 1e6 * statistics.median(batches) / count


def tensors_of(value: Any) -> list[Any]:
    return [each for each in leaves_of(value) if isinstance(each, T.Tensor)]


def with_backward(forward: Callable[[], Any], arguments: Any) -> Callable[[], Any] | None:
    leaves = [each for each in tensors_of(arguments) if each.requires_grad]
    with styled(Style(drawn=99)):
        seeds = [
            c(*each.shape).to(each.dtype) if each.layout is T.strided else each.detach()
            for each in tensors_of(forward())
            if each.requires_grad
        ]

    def step() -> Any:
        results = forward()
        roots = [each for each in tensors_of(results) if each.requires_grad]
        return T.autograd.grad(roots, leaves, seeds, allow_unused=True)

    return step if seeds and leaves else None


def call_of(case: Case, style: str) -> tuple[Callable[[], Any], str] | None:
    """The call and its arguments in words, unless the style makes no difference to them."""
    with styled(wanted := Style(**{"gradients": False, **STYLES[style]})):
        given = case.sample()
    *arguments, keywords = given if isinstance(given[-1], dict) else (*given, {})
    function, tensors = case.function, tensors_of(given)
    if "dtype" in STYLES[style] and not any(each.dtype is wanted.dtype for each in tensors):
        return None
    if wanted.strided and all(each.layout is not T.strided or each.is_contiguous() for each in tensors):
        return None

    def forward() -> Any:
        return function(*arguments, **keywords)

    call = with_backward(forward, given) if wanted.gradients else forward
    return call and (call, describe(given)[:60])


def elements(tensor: Any) -> Any:
    """A sparse tensor's are sorted, since a product of PyTorch's leaves each row in any order."""
    return tensor if tensor.layout is T.strided else tensor.to_sparse().coalesce().values().ravel().sort()[0]


def digest(result: Any) -> float:
    """The mean size of the first result's finite elements."""
    first = [elements(each.detach()) for each in tensors_of(result)[:1]]
    first = [each.reshape(-1)[:: 1 + each.numel() // 5000] for each in first]
    sizes = [(each.abs() if each.is_complex() else each).double().abs() for each in first if each.numel()]
    return sum(each.nan_to_num(0, 0).mean().item() for each in sizes)


def styles_of(case: Case) -> list[str]:
    if case.group == "chores" or case.name.endswith("_"):
        return ["float32"]
    return [style for style in STYLES if style != "int64" or case.group in WHOLE_NUMBERS]


def calls(patterns: Sequence[str]) -> Iterator[tuple[Case, int, str]]:
    """Each timed case, its number among those of its name, and each of its styles."""
    counts: dict[str, int] = {}
    for case in all_cases():
        if case.timed and (matches(case.name, patterns) or case.group in patterns):
            counts[case.name] = counts.get(case.name, 0) + 1
            yield from ((case, counts[case.name], style) for style in styles_of(case))


def rows(patterns: Sequence[str], teams: Sequence[int]) -> Iterator[dict[str, Any]]:
    for case, number, style in calls(patterns):
        row: dict[str, Any] = {"name": case.name, "number": number, "style": style, "group": case.group}
        try:
            if (found := call_of(case, style)) is None:
                continue
            call, row["arguments"] = found
            row["digest"], row["us"] = digest(call()), []
            for threads in teams:
                T.set_num_threads(threads)
                row["us"].append(microseconds(call))
        except Exception as error:  # the runner compares it with the other library's outcome
            row["error"] = f"{type(error).__name__}: {error}"[:150]
        yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(list(rows(**json.loads(sys.argv[1])))))
