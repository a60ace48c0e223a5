"""Layers that resize images."""

from collections.abc import Sequence

from eagerflow._ops.nn.pooling import Sizes
from eagerflow.nn import functional as F
from eagerflow.nn.modules._function import FunctionLayer

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]

_Scales = float | Sequence[float] | None


class Upsample(FunctionLayer):
    """`nn.functional.interpolate` as a layer."""

    _ef_function = F.interpolate
    _ef_arguments = ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: _Scales = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor: _Scales = None
        if scale_factor is not None:
            several = isinstance(scale_factor, Sequence)
            self.scale_factor = tuple(map(float, scale_factor)) if several else float(scale_factor)  # type: ignore[arg-type]
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def extra_repr(self) -> str:
        return self._ef_settings("size" if self.scale_factor is None else "scale_factor", "mode")


class UpsamplingNearest2d(Upsample):
    """`Upsample` in "nearest" mode."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Scales = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in "bilinear" mode with `align_corners`."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Scales = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
