"""Products and convolutions with epilogues, on a weight that is kept packed."""

from __future__ import annotations

from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.epilogues import Convolution, Ending, aligned_floats
from eagerflow._backends.native.matrices import as_rows
from eagerflow._backends.native.rival import unless_outdone
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import GIVEN, THREADS, Native, Scratch
from eagerflow._core.memory.derived import Prepared
from eagerflow._core.memory.pool import Array
from eagerflow._core.threads import team_size
from eagerflow._core.values.spec import Spec

_FEWEST_COLUMNS = 8  # in a group
_MOST_PLANES = 15  # channels of an input that is read in any layout
_FEW_BLOCKS = 2  # of pixels, for each of which a weight may be packed again
_LONGEST_STEP = 1 << 10
_CACHE_LINE = 64


def filters_in_order(weight: Spec) -> Spec:
    """The layout in which a weight is read: its own, if that is channels-last or row-major."""
    return weight if weight.contiguous or weight.laid_out_as(weight.channels_last()) else weight.row_major()


def kernel_of(run: Prepared, weight: Spec, inputs: dict[str, Spec]) -> Kernel:
    """No form is kept of a weight that must first be copied into the layout that `inputs` has for it."""
    if weight.laid_out_as(inputs["weight"]):
        return Kernel(run, inputs, held=["weight"])
    return Kernel(run.otherwise, inputs)


def convolution_by_panels(call: Convolution) -> Prepared | None:
    """Of a weight whose filters are in order."""
    input, weight, output, stride, padding, dilation, groups, ending = call
    before = tuple([pair[0] for pair in padding])
    if output.shape[1] < _FEWEST_COLUMNS * groups or max(*stride, *before, *dilation) > _LONGEST_STEP:
        return None
    if not (
        plan := unless_outdone(library.planner("paneled"), output, input, weight, stride, before, dilation)
    ):
        return None
    words = library.constant("paneled_weight_words", plan)
    packs_first = library.constant("paneled_blocks", plan) > _FEW_BLOCKS

    def pack(array: Array) -> Array:
        panels = aligned_floats(words)
        library.function("pack_panels")(plan, panels, array, team_size())
        return panels

    def bound(is_packed: bool) -> Native:
        each = library.constant("paneled_worker_bytes", plan, is_packed)
        scratch = Scratch(_CACHE_LINE, each, library.constant("paneled_workers", plan))
        room = Scratch(_CACHE_LINE + 4 * words) if packs_first and not is_packed else None
        operands = *GIVEN[:2], is_packed, *ending.arguments
        return library.function("paneled").bound(plan, scratch, room, *operands, THREADS)

    return Prepared(bound(True), bound(False), 1, ("panels", groups), pack, cheap=True)


def _as_signal(rows: Spec) -> Spec:
    """A matrix as one signal, with a channel for each column."""
    return rows.window((1, *rows.shape[::-1]), (0, *rows.strides[::-1]))


def linear_by_panels(input: Spec, weight: Spec, output: Spec, ending: Ending) -> Prepared | None:
    rows, results = as_rows(input), as_rows(output)
    if rows is None or results is None or not weight.contiguous:
        return None
    filters = weight.like((*weight.shape, 1))
    call = Convolution(_as_signal(rows), filters, _as_signal(results), (1,), ((0, 0),), (1,), 1, ending)
    return convolution_by_panels(call)


@native.planner("finished_conv1d", "finished_conv2d")
def _(*arguments: Any) -> Kernel | None:
    if (call := Convolution.of(*arguments)) is None:
        return None
    weight = filters_in_order(call.weight)
    input = call.input if call.input.shape[1] <= _MOST_PLANES else call.input.channels_last()
    run = convolution_by_panels(call._replace(input=input, weight=weight))
    inputs = {"input": input, "weight": weight, **call.ending.inputs}
    return None if run is None else kernel_of(run, call.weight, inputs)
