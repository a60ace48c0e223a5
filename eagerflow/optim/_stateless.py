"""Lending an optimizer to other parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.optim.optimizer import Optimizer


@contextmanager
def swap_in_optimizer_params_and_state(
    optimizer: Optimizer, swapin_parameters: dict[str, Tensor], swapin_optim_state: dict[str, Any]
) -> Iterator[None]:
    """In a block, the optimizer holds these parameters, in its order, and the tensors of a `state_dict`."""
    groups, saved = optimizer.param_groups, swapin_optim_state["param_groups"]
    sizes = [len(group["params"]) for group in groups]
    if [len(group["params"]) for group in saved] != sizes or len(swapin_parameters) != sum(sizes):
        raise RuntimeError(f"swap_in_optimizer_params_and_state: expected groups of {sizes} parameters")
    params = dict(zip((number for group in saved for number in group["params"]), swapin_parameters.values()))
    state = defaultdict(
        dict, {params[number]: dict(own) for number, own in swapin_optim_state["state"].items()}
    )
    before = optimizer.state, [dict(group) for group in groups]
    try:
        optimizer.state = state
        for group, given in zip(groups, saved):
            group.update(given, params=[params[number] for number in given["params"]])
        yield
    finally:
        optimizer.state = before[0]
        for group, own in zip(groups, before[1]):
            group.clear()
            group.update(own)
