"""`rearrange`: splitting, reordering and merging dimensions by a pattern of names."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.joins import stack

_REST = "..."


def _groups(side: str) -> list[list[str]]:
    """For each dimension, the names of the axes in it."""
    groups = []
    for inner, bare in re.findall(r"\(([^()]*)\)|([^\s()]+|\S)", side):
        names = [name for name in (bare or inner).split() if name != "1"]
        if stray := [name for name in names if name != _REST and not name.isidentifier()]:
            raise ValueError(
                f"rearrange: expected names, 1, ... or flat parentheses, got {stray[0]!r} in {side!r}"
            )
        groups.append(names)
    return groups


def _spelled_out(side: str, rest: Sequence[str]) -> list[list[str]]:
    """With names of their own for the axes that `...` stands for."""
    groups: list[list[str]] = []
    is_merged = re.search(r"\([^)]*\.\.\.", side) is not None
    for names in _groups(side):
        if _REST in names and not is_merged:
            groups += [[each] for each in rest]
        else:
            groups.append([each for name in names for each in (rest if name == _REST else (name,))])
    return groups


def _sizes(groups: list[list[str]], shape: Sequence[int], given: dict[str, int]) -> dict[str, int]:
    sizes = {}
    for names, size in zip(groups, shape):
        unknown = [name for name in names if name not in given]
        known = math.prod(given[name] for name in names if name in given)
        if len(unknown) > 1:
            raise ValueError(
                f"rearrange: cannot infer the lengths of {unknown}; pass all but one as keywords"
            )
        own = {name: given.get(name, size // (known or 1)) for name in names}
        if math.prod(own.values()) != size:
            raise ValueError(
                f"rearrange: a dimension of size {size} cannot be ({' '.join(names)}) with {given}"
            )
        sizes.update(own)
    return sizes


def rearrange(tensor: Tensor | Sequence[Tensor], pattern: str, **axes_lengths: int) -> Tensor:
    """The elements in the order that `pattern` gives, as in einops. A sequence of tensors is stacked first.

    Each side of `->` names the axes. Parentheses hold several in one dimension, `1` is a dimension of that
    size, and `...` stands for the unnamed ones. Keywords give the lengths that a split needs.

    >>> rearrange(eagerflow.arange(6), "(row column) -> column row", row=2)
    tensor([[0, 3],
            [1, 4],
            [2, 5]])
    """
    tensor = tensor if isinstance(tensor, Tensor) else stack(list(tensor))
    if pattern.count("->") != 1:
        raise ValueError(f"rearrange: expected a pattern with one '->', got {pattern!r}")
    sides = pattern.split("->")
    before, after = (sorted(name for names in _groups(each) for name in names) for each in sides)
    if before != after or len(set(before)) < len(before):
        raise ValueError(f"rearrange: each side of {pattern!r} must have the same names, each once")
    if unused := axes_lengths.keys() - set(before):
        raise ValueError(f"rearrange: {sorted(unused)} are not in the pattern {pattern!r}")
    rest = [f"#{at}" for at in range(tensor.ndim + 1 - len(_groups(sides[0])))]
    source, target = (_spelled_out(each, rest) for each in sides)
    if len(source) != tensor.ndim:
        raise ValueError(
            f"rearrange: {sides[0].strip()!r} does not fit a tensor of shape {tuple(tensor.shape)}"
        )
    sizes = _sizes(source, tensor.shape, {name: operator.index(each) for name, each in axes_lengths.items()})
    order = [list(sizes).index(name) for names in target for name in names]
    shape = [math.prod(sizes[name] for name in names) for names in target]
    return tensor.reshape(list(sizes.values())).permute(order).reshape(shape)
