"""docs/supported.md: written from the results, and read back by the tests."""

import re
import textwrap
from pathlib import Path

import torch

from tests.conformance import modules, ops
from tests.conformance.compare import ABSENT, PASS, RAISES, ROUNDING_FACTOR, TOLERANCES, WRONG
from tests.conformance.exceptions import DEPARTURES

PATH = Path(__file__).parents[2] / "docs" / "supported.md"
DATABASES = {"Ops": ops, "Modules": modules}
HEADINGS = {
    PASS: "that pass",
    RAISES: "that raise on some sample",
    ABSENT: "that are absent",
    WRONG: "that are wrong",
}

_VERSION = torch.__version__.partition("+")[0]
_INTRODUCTION = f"""\
# Supported ops and modules

PyTorch {_VERSION}'s own test databases, `op_db` and `module_db`, are run against eagerflow. This page is
generated from the results by `python -m tests.conformance --write`. To see why one entry fails, run
`python -m tests.conformance.ops NAME -v` or `python -m tests.conformance.modules NAME -v`.
"""
_METHOD = f"""\
## What is compared

An op passes when it agrees with PyTorch on every sample in float32, float64 and int64 (complex64 if it
takes none of them): in values, shapes, dtypes, first gradients and the inputs afterwards, as a function, a
method and in place. Inputs keep their strides. A module is run in float32 and float64, training and not,
and its `state_dict` is compared too. A call that PyTorch itself refuses is not compared. `name/variant`
is the database's name for one way to call an op, and counts as an entry.

Integers must be equal. Floats must agree, relative plus absolute, to {TOLERANCES[64]:g} in float64 and
{TOLERANCES[32]:g} in float32. Failing that, a float32 result may be {ROUNDING_FACTOR} times as far from
PyTorch's float64 result as PyTorch's own worst float32 element is.

`python -m tests.conformance.sparse` runs the entries that take [sparse tensors](sparse.md), in each layout.
`python -m tests.conformance.meta` runs the same samples on the [meta device](devices.md#meta).

| Entries | Counted | Departure from the above |
| --- | --- | --- |
"""


def _names(names):
    return textwrap.fill(", ".join(f"`{each}`" for each in names), 110, break_on_hyphens=False)


def _departures():
    rows = [(each.patterns, each.counted, each.reason) for each in DEPARTURES]
    rows += [(patterns, True, reason) for patterns, reason in modules.DEPARTURES.items()]
    return "".join(
        f"| `{'`, `'.join(patterns.split())}` | {'yes' if counted else 'no'} | {reason} |\n"
        for patterns, counted, reason in rows
    )


def render(results):
    """The page, from a list of results for each of `DATABASES`."""
    summary = "| | Compared | Pass | Raise | Absent | Wrong |\n" + "| --- " * 6 + "|\n"
    lists = []
    for title, found in results.items():
        groups = {status: [each.name for each in found if each.status == status] for status in HEADINGS}
        summary += f"| {title} | {len(found)} | {' | '.join(str(len(each)) for each in groups.values())} |\n"
        lists += [
            f"## {title} {HEADINGS[status]}\n\n{_names(names)}\n" for status, names in groups.items() if names
        ]
    return "\n".join([_INTRODUCTION, summary, *lists, _METHOD + _departures()])


def passing(title):
    """The names that the page lists as passing."""
    section = PATH.read_text().partition(f"## {title} {HEADINGS[PASS]}\n")[2].partition("\n## ")[0]
    return set(re.findall("`(.+?)`", section))
