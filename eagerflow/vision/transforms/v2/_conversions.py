"""The same picture in another form."""

from __future__ import annotations

from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import is_pil
from eagerflow.vision.transforms._fixed import Params
from eagerflow.vision.transforms.v2 import functional as F
from eagerflow.vision.transforms.v2._transform import Transform
from eagerflow.vision.transforms.v2.functional._dispatch import plain
from eagerflow.vision.tv_tensors import Image, TVTensor, Video


class ToImage(Transform):
    """A plain tensor, a PIL image or an (H, W, C) array as an `Image`, with the same values."""

    _transformed_types = (F.is_pure_tensor, is_pil, np.ndarray)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_image(inpt)


class ToTensor(Transform):
    """A PIL image or an (H, W, C) array as a plain tensor. Bytes become floats from 0 to 1."""

    _transformed_types = (is_pil, np.ndarray)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_tensor(inpt)


class PILToTensor(Transform):
    """A PIL image as a plain tensor with the same values."""

    _transformed_types = (is_pil,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.pil_to_tensor(inpt)


class ToPILImage(Transform):
    """A (C, H, W) tensor or an (H, W, C) array as a PIL image."""

    _transformed_types = (F.is_pure_tensor, Image, np.ndarray)

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_pil_image(inpt, self.mode)


class ToPureTensor(Transform):
    """Each of the `tv_tensors` as a plain tensor."""

    _transformed_types = (TVTensor,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return plain(inpt)


class ToDtype(Transform):
    """Images and videos in `dtype`. A dict gives one for each class and for "others"; None changes nothing.

    With `scale`, the white of an image or video stays white.
    """

    _transformed_types = (Tensor,)

    def __init__(self, dtype: ef.dtype | dict[Any, ef.dtype | None], scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, (dict, ef.dtype)):
            raise ValueError(f"ToDtype: expected a dtype or a dict of them, got {type(dtype).__name__}")
        self.dtype, self.scale = dtype, scale

    def transform(self, inpt: Any, params: Params) -> Any:
        if not isinstance(self.dtype, dict):
            dtype = self.dtype if F.is_pure_tensor(inpt) or isinstance(inpt, (Image, Video)) else None
        elif type(inpt) in self.dtype or "others" in self.dtype:
            dtype = self.dtype.get(type(inpt), self.dtype.get("others"))
        else:
            raise ValueError(
                f"ToDtype: no dtype was specified for {type(inpt).__name__}; add it, or 'others': None"
            )
        return inpt if dtype is None else self._call_kernel(F.to_dtype, inpt, dtype, self.scale)


class RGB(Transform):
    """Three equal channels in place of one."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.grayscale_to_rgb, inpt)


class UniformTemporalSubsample(Transform):
    """`num_samples` evenly spaced frames of a video."""

    _transformed_types = (Tensor,)

    def __init__(self, num_samples: int) -> None:
        super().__init__()
        self.num_samples = num_samples

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.uniform_temporal_subsample, inpt, self.num_samples)
