"""Drawing boxes, masks, key points and optical flow."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import Image, pillow
from eagerflow.vision.transforms._convert import convert_image_dtype, pil_to_tensor, to_pil_image

Colour: TypeAlias = str | tuple[int, ...]
Colours: TypeAlias = Colour | list[Colour] | None

_PALETTE_STEPS = (1, 127, 31)  # by which torchvision's default colours differ, modulo 255
_DASH, _FILL_OPACITY = 5, 100
# The Middlebury colour wheel: red, yellow, green, cyan, blue and magenta, and the steps to the next.
_HUES = (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1)
_HUE_STEPS = 15, 6, 4, 11, 13, 6


def _check_image(name: str, image: Tensor, channels: Sequence[int] = (3,)) -> None:
    if not isinstance(image, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(image).__name__}; use pil_to_tensor")
    if (
        image.ndim != 3
        or len(image) not in channels
        or not (image.dtype is ef.uint8 or image.is_floating_point())
    ):
        raise ValueError(
            f"{name}: expected one image (C, H, W) of uint8 or floats, with C in {list(channels)}, got "
            f"{image.dtype} of shape {tuple(image.shape)}"
        )


def _picture(image: Tensor) -> Image:
    levels = image.detach().clamp(0, 1) if image.is_floating_point() else image
    return to_pil_image(convert_image_dtype(levels, ef.uint8).cpu().expand(3, -1, -1))


def _for_each(name: str, colours: Colours, count: int) -> list[tuple[int, ...]]:
    if colours is None:
        return [tuple(at * step % 255 for step in _PALETTE_STEPS) for at in range(count)]
    given = colours if isinstance(colours, list) else [colours] * count
    if len(given) < count or not all(isinstance(each, str | tuple | list) for each in given):
        raise ValueError(
            f"{name}: expected a colour's name or (r, g, b), or a list of {count}, got {colours}"
        )
    return [pillow("ImageColor").getrgb(each) if isinstance(each, str) else tuple(each) for each in given]


def _dashes(x: int, y: int, x_end: int, y_end: int) -> Iterator[list[tuple[float, float]]]:
    length, angle = math.hypot(x_end - x, y_end - y), math.atan2(y_end - y, x_end - x)
    for start in range(0, math.ceil(length), 2 * _DASH):
        ends = start, min(start + _DASH, length)
        yield [(x + math.cos(angle) * each, y + math.sin(angle) * each) for each in ends]


def _draw_rotated(pen: Any, corners: list[int], fill: Any, outline: Any, width: int) -> None:
    """The first side is dashed, which shows the angle."""
    closed = corners + corners[:2]
    for line in (*_dashes(*corners[:4]), *(closed[at : at + 4] for at in (2, 4, 6))):
        pen.line(line, outline, width)
    pen.polygon(corners, fill, width=0)


def draw_bounding_boxes(
    image: Tensor,
    boxes: Tensor,
    labels: Sequence[str] | None = None,
    colors: Colours = None,
    fill: bool | None = False,
    width: int = 1,
    font: str | None = None,
    font_size: int | None = None,
    label_colors: Colours = None,
    label_background_colors: Colours = None,
    fill_labels: bool = False,
) -> Tensor:
    """An RGB copy of the image with the boxes, which are (x1, y1, x2, y2) or four corners, and their labels.

    A colour is a name that Pillow knows or (r, g, b), and a list has one for each box. `font` is a TrueType
    file. `fill_labels` puts each label on a patch of its background colour, by default that of its box.
    """
    name, count = "draw_bounding_boxes", len(boxes)
    _check_image(name, image, (1, 3))
    if not count:
        warnings.warn(f"{name}: there is no box to draw", stacklevel=2)
        return image
    if boxes.shape[1:] != (8,) and (boxes.shape[1:] != (4,) or (boxes[:, :2] > boxes[:, 2:]).any()):
        raise ValueError(
            f"{name}: expected rows (xmin, ymin, xmax, ymax) or of four corners; use box_convert"
        )
    if labels is not None and len(labels) != count:
        raise ValueError(f"{name}: expected a label for each of {count} boxes, got {len(labels)}")
    outlines = _for_each(name, colors, count)
    inks = _for_each(name, label_colors or ("black" if fill_labels else colors), count)
    patches = _for_each(name, label_background_colors or colors, count)
    fonts, picture = pillow("ImageFont"), _picture(image)
    letters = fonts.load_default(font_size) if font is None else fonts.truetype(font, font_size or 10)
    pen = pillow("ImageDraw").Draw(picture, "RGBA" if fill else None)
    for at, box in enumerate(boxes.long().tolist()):
        style = (*outlines[at][:3], _FILL_OPACITY) if fill else None, outlines[at], width
        if len(box) == 4:
            pen.rectangle(box, *style)
        else:
            _draw_rotated(pen, box, *style)
        if labels is not None and labels[at] is not None:
            origin = box[0] + width + 1, box[1] + width + 1
            if fill_labels:
                left, top, right, bottom = pen.textbbox(origin, labels[at], letters)
                pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), patches[at])
            pen.text(origin, labels[at], inks[at], letters)
    return convert_image_dtype(pil_to_tensor(picture), image.dtype)


def draw_segmentation_masks(
    image: Tensor, masks: Tensor, alpha: float = 0.8, colors: Colours = None
) -> Tensor:
    """The image with boolean masks, ([N,] H, W), laid over it at opacity `alpha`. Overlaps are black."""
    name = "draw_segmentation_masks"
    _check_image(name, image)
    if masks.dtype is not ef.bool or masks.ndim > 3 or masks.shape[-2:] != image.shape[1:]:
        raise ValueError(
            f"{name}: expected bool masks ([N,] H, W) for an image {tuple(image.shape)}, got {masks.dtype} "
            f"of shape {tuple(masks.shape)}"
        )
    image, masks = image.detach(), masks if masks.ndim == 3 else masks[None]
    if not len(masks):
        warnings.warn(f"{name}: there is no mask to draw", stacklevel=2)
        return image
    palette = image.new_tensor([each[:3] for each in _for_each(name, colors, len(masks))])
    paint = (palette / 255 if image.is_floating_point() else palette).T[:, masks.byte().argmax(0)]
    layers = masks.sum(0)
    return ef.where(layers > 0, (image * (1 - alpha) + paint * (layers == 1) * alpha).to(image.dtype), image)


def draw_keypoints(
    image: Tensor,
    keypoints: Tensor,
    connectivity: Sequence[tuple[int, int]] | None = None,
    colors: Colour | None = None,
    radius: int = 2,
    width: int = 3,
    visibility: Tensor | None = None,
) -> Tensor:
    """The image with a dot at each visible (x, y) of (N, K, 2), and lines between connected ones."""
    _check_image("draw_keypoints", image)
    if visibility is None:
        visibility = ef.ones(keypoints.shape[:2])
    if keypoints.ndim != 3 or visibility.shape not in (keypoints.shape[:2], (*keypoints.shape[:2], 1)):
        raise ValueError(
            "draw_keypoints: expected key points (N, K, 2) and a visibility (N, K), got "
            f"{tuple(keypoints.shape)} and {tuple(visibility.shape)}"
        )
    pen = pillow("ImageDraw").Draw(picture := _picture(image))
    for points, visible in zip(keypoints[..., :2].long().tolist(), visibility.flatten(1).tolist()):
        for x, y in (point for point, shown in zip(points, visible) if shown):
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], colors, width=0)
        for start, end in connectivity or ():
            if visible[start] and visible[end]:
                pen.line(points[start] + points[end], width=width)
    return convert_image_dtype(pil_to_tensor(picture), image.dtype)


def flow_to_image(flow: Tensor) -> Tensor:
    """A flow ([N,] 2, H, W) as uint8 RGB. Hue shows the direction, and saturation the relative speed."""
    if not flow.is_floating_point() or flow.ndim not in (3, 4) or flow.size(-3) != 2:
        raise ValueError(
            f"flow_to_image: expected floats ([N,] 2, H, W), got {flow.dtype} {tuple(flow.shape)}"
        )
    wheel = [
        [255 * old + (new - old) * (255 * step // steps) for old, new in zip(hue, following)]
        for hue, following, steps in zip(_HUES, _HUES[1:] + _HUES[:1], _HUE_STEPS)
        for step in range(steps)
    ]
    x, y = flow.detach().float().nan_to_num(0, 0, 0).unbind(-3)
    colours, speed = x.new_tensor(wheel + wheel[:1]) / 255, x.hypot(y)
    place = (ef.atan2(-y, -x) / math.pi + 1) / 2 * (len(wheel) - 1)
    hue = colours[place.long()].lerp(colours[place.long() + 1], place.frac()[..., None])
    share = speed / (speed.max() + ef.finfo(ef.float32).eps)
    return (255 * (1 - share[..., None] * (1 - hue))).to(ef.uint8).movedim(-1, -3).contiguous()
