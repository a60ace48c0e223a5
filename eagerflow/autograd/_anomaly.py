"""Tracing a NaN in backward to the line of the forward pass behind it."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eagerflow._core.mode import local
from eagerflow._core.tape import Node, OpNode, newest_first
from eagerflow._interpreters.anomaly import Detector, has_nan
from eagerflow.autograd._engine import Pass
from eagerflow.autograd._modes import _ImmediateSwitch, _Switch


def _where(node: Node) -> str:
    origin = node._origin
    if origin is None:
        return "  unknown; run the forward pass inside detect_anomaly too"
    return "".join(traceback.format_list(origin.frames[::-1])).rstrip()


def _explain_nan(node: Node, index: int) -> str:
    message = (
        f"Function '{node.name()}' returned nan values in its {index}th output. "
        f"Its forward call, most recent last:\n{_where(node)}"
    )
    spoiled = [each for each in newest_first(node) if each._origin and each._origin.gave_nan]
    if spoiled and spoiled[-1] is not node:
        message += f"\nBefore it, {spoiled[-1]._label} was the first to return nan in the forward pass:\n"
        message += _where(spoiled[-1])
    return message


class CheckedPass(Pass):
    """A backward pass that looks at every gradient, and knows which node made it."""

    running: Node | None = None

    @contextmanager
    def _blaming(self, node: Node) -> Iterator[None]:
        self.running = node
        try:
            yield
        except Exception:
            if self.running is not None and node._origin is not None:
                where = f"Its forward call, most recent last:\n{_where(node)}"
                warnings.warn(f"Error detected in {node.name()}. {where}", stacklevel=1)
            raise

    def _run_op(self, node: OpNode) -> None:
        with self._blaming(node):
            super()._run_op(node)

    def _run_other(self, node: Node) -> None:
        with self._blaming(node):
            super()._run_other(node)

    def send(self, edge: Any, box: list[Any]) -> None:
        node = self.running
        if node is not None and is_anomaly_check_nan_enabled() and has_nan(box[0]):
            self.running = None  # the error itself says where
            raise RuntimeError(_explain_nan(node, node._edges.index(edge) if edge in node._edges else 0))
        super().send(edge, box)


class detect_anomaly(_Switch):
    """On this thread, remember where each op was called, and name that line if its backward fails.

    With `check_nan`, a gradient that holds a NaN is such a failure. It is slow: use it to debug.
    """

    def __init__(self, check_nan: bool = True) -> None:
        super().__init__(anomaly=Detector(bool(check_nan)))


class set_detect_anomaly(_ImmediateSwitch):
    """Turn `detect_anomaly` on or off for this thread: at once, or for a block or function."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        super().__init__(anomaly=Detector(bool(check_nan)) if mode else None)


def is_anomaly_enabled() -> bool:
    """Whether this thread is inside `detect_anomaly`."""
    return "anomaly" in local.mode.entered


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection, when it is on, takes a NaN for a failure."""
    return not is_anomaly_enabled() or local.mode.entered["anomaly"].check_nan
