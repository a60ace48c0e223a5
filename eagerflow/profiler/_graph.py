"""The tape behind a tensor, with each call's in-place decision."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from eagerflow._core.tape import Leaf, Node, OpNode, newest_first
from eagerflow._core.values.tensor import Tensor
from eagerflow._table import Table
from eagerflow.autograd._engine import CustomNode
from eagerflow.nn import Module
from eagerflow.profiler._drawing import Box, Style, draw

_NEW = Style("NONE", "new buffer", "#dbe7f6")
_SHARED = Style("RESTRICTING", "shares its input's memory", "#fde9b8")
_DECISIONS = {
    "reused": Style("NON_RESTRICTING", "took over a temporary", "#bfe8c8"),
    "written": Style("NON_RESTRICTING", "explicit write", "#f6c6bd"),
    "moved": Style("NONE", "a write moved its branch", "#d9cdf0"),
}
_LEAF = Style("", "leaf", "#ffffff")
_CUSTOM = Style("", "autograd.Function", "#e2e2e2")
_EARLIER = Style("", "not shown", "#f3f3f3")


def _style(node: Node) -> Style:
    if node._decision is not None:
        return _DECISIONS[node._decision]
    if isinstance(node, CustomNode):
        return _CUSTOM
    return _LEAF if type(node) is Leaf else _NEW if type(node) is OpNode else _SHARED


def _is_value(node: Node) -> bool:
    """False for the call of a `Function`, which is shown through its outputs."""
    return node._spec is not None


def _inputs(node: Node) -> list[Node]:
    edges = [edge for edge in node._edges if edge is not None]
    return [each for edge in edges for each in ([edge] if _is_value(edge) else _inputs(edge))]


class Graph:
    """A picture of a tape: SVG in a notebook or from `svg()`, and a table from `str()`."""

    def __init__(self, boxes: list[Box]) -> None:
        self._boxes = boxes

    def svg(self) -> str:
        """A complete SVG document."""
        return draw(self._boxes)

    _repr_svg_ = svg

    def __repr__(self) -> str:
        rows = [["#", "Op", "Inputs", "Result", "In place", "Meaning"]]
        for index, box in enumerate(self._boxes):
            inputs = ", ".join(map(str, box.inputs))
            rows.append([str(index), box.title, inputs, box.detail, box.style.flag, box.style.meaning])
        return str(Table._of(rows, range(1, 6), ()))


def graph(tensor: Tensor, names: Module | Mapping[str, Tensor] | None = None, max_nodes: int = 200) -> Graph:
    """The recorded calls behind a tensor, coloured by what each did with memory.

    `names` labels leaves: a model, or tensors by name. Only the newest `max_nodes` are shown.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"graph: expected a Tensor, got {type(tensor).__name__}")
    if not isinstance(max_nodes, int) or max_nodes < 1:
        raise ValueError(f"graph: max_nodes must be a positive int, got {max_nodes!r}")
    if isinstance(names, Module):
        names = dict(names.named_parameters())
    if not isinstance(names, Mapping | None):
        raise TypeError(f"graph: names must be a Module or a dict of tensors, got {type(names).__name__}")
    if (root := tensor._ef_history()) is None:
        raise RuntimeError(
            "graph: the tensor has no tape; compute it outside no_grad() from one that requires grad"
        )
    labels = {id(each): str(name) for name, each in (names or {}).items()}
    nodes = list(islice(filter(_is_value, newest_first(root)), max_nodes + 1))
    boxes = [Box("earlier nodes", f"beyond max_nodes={max_nodes}", _EARLIER, [])] * (len(nodes) > max_nodes)
    positions: dict[Node, int] = {}
    for node in reversed(nodes[:max_nodes]):
        title = labels.get(id(node.variable), "leaf") if isinstance(node, Leaf) else node._label
        detail = f"{str(node._spec.dtype).rpartition('.')[2]} {list(node._spec.shape)}"
        inputs = dict.fromkeys(positions.get(each, 0) for each in _inputs(node))
        positions[node] = len(boxes)
        boxes.append(Box(title, detail, _style(node), list(inputs)))
    return Graph(boxes)
