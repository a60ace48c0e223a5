"""docs/absent.md: the one list of absent names, and how much of each namespace is present."""

from pathlib import Path

from eagerflow._absences import ABSENT
from tests.surface.names import MODELLING, compared

PATH = Path(__file__).parents[2] / "docs" / "absent.md"
_INTRODUCTION = """\
# Absent names

What eagerflow lacks in these namespaces of PyTorch 2.13 and torchvision 0.28 is here with its reason, which
[the error](launcher.md#a-missing-name) quotes. `eagerflow check` [finds those in a program](trying.md).
`python -m tests.surface` writes this page from `eagerflow/_absences.py`, where both libraries are installed.

## How much is present

A name counts if the module exports and documents it. One that only raises counts as absent. Tensors, layers
and optimizers are `torch`, `Tensor`, `functional`, `nn` and all below it, `linalg`, `special`, `fft`,
`optim`, `func`, `autograd.forward_ad`, `sparse`, `distributions` and `fx`.
"""
LISTED = [
    f"{owner}.{name}"
    for owners in ABSENT.values()
    for owner, names in owners.items()
    for name in names.split()
    if name != "*"
]


def share(counts):
    """How many names there are, and how many of them are present."""
    counts = list(counts)
    names, absent = (sum(len(each[at]) for each in counts) for at in (0, 1))
    return names, names - absent


def _table(heading, rows):
    lines = [
        f"| {title} | {names:,} | {present:,} | {present * 1000 // names / 10}% |\n"
        for title, (names, present) in rows.items()
    ]
    return f"| {heading} | Names | Present | Share |\n| --- | --- | --- | --- |\n{''.join(lines)}"


def _listed(owner, names):
    if names == "*":
        return f"all that `{owner}` lacks"
    return f"of `{owner}`: {', '.join(f'`{each}`' for each in names.split())}"


def reasons():
    """The part of the page that needs no oracle."""
    rows = [
        f"| {'<br>'.join(_listed(owner, names) for owner, names in owners.items())} | {reason} |\n"
        for reason, owners in ABSENT.items()
    ]
    return f"## Why\n\n| Absent | Because |\n| --- | --- |\n{''.join(rows)}"


def render():
    torch, vision = compared("torch"), compared("torchvision")
    totals = {
        "tensors, layers and optimizers": share(torch[each] for each in MODELLING),
        "all of PyTorch's that are compared": share(torch.values()),
        "torchvision's": share(vision.values()),
    }
    each = {f"`{name}`": share([counts]) for name, counts in (torch | vision).items() if counts[0]}
    whole = ", ".join(name for name, (names, present) in each.items() if names == present)
    partial = {name: counts for name, counts in each.items() if counts[0] > counts[1]}
    unnamed = [
        f"- Of `{namespace}`: {', '.join(f'`{name}`' for name in names)}.\n"
        for namespace, (_, absent) in (torch | vision).items()
        if (names := [each.rpartition(".")[2] for each in absent if each not in LISTED])
    ]
    parts = [
        _table("", totals),
        _table("Namespace", partial),
        f"These are whole: {whole}.\n",
        reasons(),
        f"Where the table says all that a module lacks, that includes:\n\n{''.join(unnamed)}",
    ]
    return "\n".join([_INTRODUCTION, *parts])
