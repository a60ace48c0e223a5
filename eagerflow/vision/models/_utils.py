"""What several families share, under the names by which programs import it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor


def _make_divisible(v: float, divisor: int, min_value: int | None = None) -> int:
    """The nearest multiple that is not over a tenth smaller."""
    nearest = max(int(v / divisor + 0.5) * divisor, divisor if min_value is None else min_value)
    return nearest + divisor if nearest < 0.9 * v else nearest


class IntermediateLayerGetter(nn.ModuleDict):
    """Runs a model's children in order, and gives the outputs of some, under new names."""

    def __init__(self, model: nn.Module, return_layers: Mapping[str, str]) -> None:
        children = list(model.named_children())
        names = [name for name, _ in children]
        if not return_layers or not set(return_layers) <= set(names):
            raise ValueError(f"return_layers should name some of {names}, got {list(return_layers)}")
        super().__init__(OrderedDict(children[: max(map(names.index, return_layers)) + 1]))
        self.return_layers = dict(return_layers)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        outputs = OrderedDict()
        for name, child in self.items():
            x = child(x)
            if name in self.return_layers:
                outputs[self.return_layers[name]] = x
        return outputs
