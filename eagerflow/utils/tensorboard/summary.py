"""The messages that `SummaryWriter` logs. Their field numbers are those of TensorBoard's .proto files."""

from __future__ import annotations

import io
import json
import math
import wave
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import peek
from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._extras import require
from eagerflow.utils.tensorboard._events import Single, encoded

__all__ = [
    "audio", "custom_scalars", "histogram", "histogram_raw", "hparams", "image", "image_boxes", "mesh",
    "pr_curve", "pr_curve_raw", "scalar", "tensor_proto", "text", "video",
]  # fmt: skip

_Summary = dict[int, Any]
_POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)  # TensorFlow's bins, up to 1e20
_DEFAULT_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])
_GRID_COLUMNS = 8
_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9,
    "bool": 10, "uint16": 17, "complex128": 18, "uint32": 22, "uint64": 23,
}  # fmt: skip


def _summary(tag: str, content: dict[int, Any], plugin: str = "", plugin_data: bytes = b"") -> _Summary:
    return {1: {1: tag, **content, **({9: {1: {1: plugin, 2: plugin_data}}} if plugin else {})}}


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        return peek(value.float() if value.is_floating_point() and value.itemsize < 4 else value).copy()
    return np.asarray(value)


def _number(value: Any) -> Any:
    if not isinstance(value, (Tensor, np.ndarray, np.generic)):
        return value
    if (array := _array(value)).size != 1:
        raise AssertionError(f"SummaryWriter: expected one number, got shape {array.shape}")
    return array.item()


def scalar(name: str, tensor: Any, new_style: bool = False, double_precision: bool = False) -> _Summary:
    """One number; with `new_style` as a tensor, which may have `double_precision`."""
    number = float(_number(tensor))
    if double_precision:
        return _summary(name, {8: {1: 2, 6: number}}, "scalars")
    with np.errstate(over="ignore"):
        single = Single(np.float32(number))
    return _summary(name, {8: {1: 1, 5: single}}, "scalars") if new_style else _summary(name, {2: single})


def text(tag: str, text: str) -> _Summary:
    """Markdown."""
    return _summary(f"{tag}/text_summary", {8: {1: 7, 2: {2: {1: 1}}, 8: text}}, "text")


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> _Summary:
    """The counts from the first to the last bin that has any, after an empty one that marks the left edge."""
    values = _array(values).astype(float).ravel()
    counts, edges = np.histogram(
        values, _DEFAULT_EDGES if isinstance(bins, str) and bins == "tensorflow" else bins
    )
    if not counts.any():
        raise ValueError(f"add_histogram: none of the {values.size} values is in a bin")
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    first, last = counts.nonzero()[0][[0, -1]]
    totals = values.min(), values.max(), values.size, values.sum(), values @ values
    return histogram_raw(name, *totals, edges[first : last + 2], [0, *counts[first : last + 1]])


def histogram_raw(
    name: str,
    min: Any,
    max: Any,
    num: Any,
    sum: Any,
    sum_squares: Any,
    bucket_limits: Any,
    bucket_counts: Any,
) -> _Summary:
    """Counts that are already made, each with its bin's right edge."""
    if len(bucket_limits) != len(bucket_counts):
        raise ValueError(
            f"add_histogram_raw: expected a limit a count, got {len(bucket_limits)} and {len(bucket_counts)}"
        )
    totals, buckets = (
        (min, max, num, sum, sum_squares),
        {6: [*map(float, bucket_limits)], 7: [*map(float, bucket_counts)]},
    )
    return _summary(name, {5: dict(enumerate(map(float, totals), 1)) | buckets})


def _tensor(array: np.ndarray) -> dict[int, Any]:
    if array.dtype.name not in _DTYPES:
        raise ValueError(f"add_tensor: expected one of {', '.join(_DTYPES)}, got {array.dtype}")
    content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {8: {1: _DTYPES[array.dtype.name], 2: {2: [{1: size} for size in array.shape]}, 4: content}}


def tensor_proto(tag: str, tensor: Any) -> _Summary:
    """A whole tensor. One of half precision becomes float32."""
    return _summary(tag, _tensor(_array(tensor)), "tensor")


def pr_curve_raw(
    tag: str, tp: Any, fp: Any, tn: Any, fn: Any, precision: Any, recall: Any, num_thresholds: int = 127
) -> _Summary:
    """The four counts, the precision and the recall, at thresholds spread evenly from 0 to 1."""
    rows = np.stack([_array(each) for each in (tp, fp, tn, fn, precision, recall)]).astype(np.float32)
    if rows.ndim != 2 or rows.shape[1] > num_thresholds:
        raise ValueError(
            f"add_pr_curve_raw: expected vectors of at most {num_thresholds} thresholds, got shape "
            f"{rows.shape[1:]}; set num_thresholds"
        )
    return _summary(tag, _tensor(rows), "pr_curves", encoded({2: rows.shape[1]}))


def pr_curve(
    tag: str, labels: Any, predictions: Any, num_thresholds: int = 127, weights: Any = None
) -> _Summary:
    """The precision and recall of probabilities, for labels of 0 and 1."""
    truth, chances = _array(labels).astype(float), _array(predictions)
    if truth.shape != chances.shape or not ((chances >= 0) & (chances <= 1)).all() or num_thresholds < 1:
        raise ValueError(
            "add_pr_curve: expected at least one threshold, and a probability from 0 to 1 for each label, "
            f"got shapes {truth.shape} and {chances.shape}; apply a sigmoid or softmax to scores"
        )
    bins, scale = (
        (chances * (num_thresholds - 1)).astype(int).ravel(),
        1 if weights is None else _array(weights),
    )
    tp, fp = (
        np.bincount(bins, (each * scale).ravel(), num_thresholds)[::-1].cumsum()[::-1]
        for each in (truth, 1 - truth)
    )
    precision, recall = tp / np.maximum(tp + fp, 1e-7), tp / max(tp[0], 1e-7)
    return pr_curve_raw(tag, tp, fp, fp[0] - fp, tp[0] - tp, precision, recall, num_thresholds)


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config_dict: dict[str, Any] | None) -> _Summary:
    """Points of shape (batch, count, 3), with their colours from 0 to 255 and triangles of their indices."""
    given = enumerate((("VERTEX", vertices), ("FACE", faces), ("COLOR", colors)), 1)
    parts = [
        (kind, name, _array(each).astype(np.float32)) for kind, (name, each) in given if each is not None
    ]
    shared = {
        2: tag,
        5: json.dumps(config_dict or {}, sort_keys=True),
        7: sum(1 << each[0] for each in parts),
    }
    values = []
    for kind, name, array in parts:
        if array.ndim != 3 or array.shape[2] != 3:
            raise ValueError(f"add_mesh: expected tensors of shape (batch, count, 3), got {array.shape}")
        about = encoded({**shared, 3: kind, 6: list(array.shape)})
        values.append(_summary(f"{tag}_{name}", _tensor(array), "mesh", about)[1])
    return {1: values}


def _chart(title: str, kind: str, tags: Sequence[str]) -> dict[int, Any]:
    if kind == "Multiline":
        return {1: title, 2: {1: list(tags)}}
    if kind != "Margin" or len(tags) != 3:
        raise ValueError(
            "add_custom_scalars: expected ['Multiline', tags] or ['Margin', [value, lower, upper]], "
            f"got {[kind, tags]}"
        )
    return {1: title, 3: {1: dict(enumerate(tags, 1))}}


def custom_scalars(layout: dict[str, dict[str, Any]]) -> _Summary:
    """Charts of several scalars, as `{category: {title: [kind, tags]}}`."""
    categories = [
        {1: name, 2: [_chart(title, *chart) for title, chart in charts.items()]}
        for name, charts in layout.items()
    ]
    return _summary(
        "custom_scalars__config__", {8: {1: 7, 2: {}, 8: encoded({2: categories})}}, "custom_scalars"
    )


def _as_bytes(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype.name == "uint16":
        return (image / 257).round().astype(np.uint8)
    if image.dtype.kind in "iu" and ((image < 0) | (image > 1)).any():
        raise ValueError(
            f"add_image: expected uint8, uint16, or values from 0 to 1, got {image.dtype} from "
            f"{image.min()} to {image.max()}; divide by the value of white"
        )
    return (image.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)


def _pillow() -> Any:
    return require("PIL.Image", "tensorboard", "add_image")


def _picture(pixels: np.ndarray, dataformats: str, square: bool = False) -> Any:
    """An RGB or RGBA image, in which a batch is a grid."""
    axes = dataformats.upper()
    if pixels.ndim != len(axes) or sorted(axes) not in map(sorted, ("HW", "HWC", "NHW", "NHWC")):
        raise AssertionError(f"add_image: shape {pixels.shape} does not fit the dataformats {dataformats!r}")
    axes += "".join(each for each in "NC" if each not in axes)
    batch = (
        _as_bytes(pixels)
        .reshape(*pixels.shape, *[1] * (4 - pixels.ndim))
        .transpose([*map(axes.index, "NHWC")])
    )
    count, height, width, channels = batch.shape
    if not 1 <= channels <= 4:
        raise TypeError(
            f"add_image: expected 1 to 4 channels, got shape {pixels.shape} as {dataformats}; set dataformats"
        )
    batch = batch[..., [0, 0, 0, 1][: channels + 2]] if channels < 3 else batch
    columns = math.isqrt(count - 1) + 1 if square else min(count, _GRID_COLUMNS)
    batch = np.pad(batch, [(0, columns**2 - count if square else -count % columns), (0, 0), (0, 0), (0, 0)])
    grid = batch.reshape(-1, columns, *batch.shape[1:]).swapaxes(1, 2)
    return _pillow().fromarray(grid.reshape(len(grid) * height, columns * width, -1))


def _saved(tag: str, picture: Any, **options: Any) -> _Summary:
    picture.save(file := io.BytesIO(), **options)
    return _summary(tag, {4: {1: picture.height, 2: picture.width, 3: len(picture.mode), 4: file.getvalue()}})


def _rescaled(tensor: Any, rescale: float, dataformats: str) -> Any:
    if isinstance(tensor, _pillow().Image):
        if (mode := tensor.mode) not in ("1", "L", "LA", "RGB", "RGBA", "I;16", "I;16B", "I;16L"):
            raise ValueError(f"add_image: expected grey or RGB, got mode {mode}; convert it")
        dataformats = "HWC" if mode in ("LA", "RGB", "RGBA") else "HW"
    picture = _picture(_array(tensor), dataformats)
    return picture.resize([int(side * rescale) for side in picture.size], _pillow().Resampling.LANCZOS)


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> _Summary:
    """An image, or a batch as a grid: of uint8 or uint16, or of floats from 0 to 1."""
    return _saved(tag, _rescaled(tensor, rescale, dataformats), format="PNG")


def image_boxes(
    tag: str,
    tensor_image: Any,
    tensor_boxes: Any,
    rescale: float = 1,
    dataformats: str = "CHW",
    labels: Sequence[str] | str | None = None,
) -> _Summary:
    """An image with boxes, each a row of left, top, right and bottom."""
    picture, boxes = _rescaled(tensor_image, rescale, dataformats), _array(tensor_boxes) * float(rescale)
    names = [""] * len(boxes) if labels is None else [labels] if isinstance(labels, str) else labels
    if boxes.shape != (len(names), 4):
        raise ValueError(
            f"add_image_with_boxes: expected boxes (n, 4) and n labels, got {boxes.shape} and {len(names)}"
        )
    pen = require("PIL.ImageDraw", "tensorboard", "add_image_with_boxes").Draw(picture)
    for (left, top, right, bottom), name in zip(boxes.tolist(), names):
        pen.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], "red", 2)
        if name:
            pen.rectangle(pen.textbbox((left, top), name), "red")
            pen.text((left, top), name, "white")
    return _saved(tag, picture, format="PNG")


def video(tag: str, tensor: Any, fps: float = 4) -> _Summary:
    """Clips of shape (batch, time, channels, height, width), side by side in a GIF."""
    if (clips := _array(tensor)).ndim != 5:
        raise ValueError(f"add_video: expected (batch, time, channels, height, width), got {clips.shape}")
    first, *rest = (_picture(frame, "NCHW") for frame in clips.swapaxes(0, 1))
    return _saved(tag, first, format="GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> _Summary:
    """One channel of samples, clipped to lie from -1 to 1."""
    if (samples := _array(tensor).squeeze()).ndim != 1:
        raise ValueError(f"add_audio: expected one channel, got shape {samples.shape}")
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype("=i2").tobytes())
    return _summary(
        tag, {6: {1: Single(sample_rate), 2: 1, 3: len(samples), 4: file.getvalue(), 5: "audio/wav"}}
    )


def _setting(name: str, value: Any) -> tuple[int, dict[int, Any]]:
    """Its type, and its value."""
    if isinstance(value := _number(value), str):
        return 1, {3: value}
    if isinstance(value, (int, float)):
        return (2, {4: value}) if isinstance(value, bool) else (3, {2: float(value)})
    raise ValueError(
        f"add_hparams: expected numbers, bools and strings, got {type(value).__name__} for {name}"
    )


def hparams(
    hparam_dict: dict[str, Any],
    metric_dict: dict[str, Any],
    hparam_domain_discrete: dict[str, list[Any]] | None = None,
) -> tuple[_Summary, ...]:
    """The experiment, a run's start with its settings, and its end."""
    if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
        raise TypeError("add_hparams: hparam_dict and metric_dict should be dicts")
    settings = {name: _setting(name, value) for name, value in hparam_dict.items() if value is not None}
    domains = {
        name: {5: {1: [_setting(name, each)[1] for each in choices]}}
        for name, choices in (hparam_domain_discrete or {}).items()
    }
    described = [{1: name, 4: kind, **domains.get(name, {})} for name, (kind, _) in settings.items()]
    parts: dict[str, _Summary] = {
        "experiment": {2: {4: described, 5: [{1: {2: name}} for name in metric_dict]}},
        "session_start_info": {3: {1: [{1: name, 2: value} for name, (_, value) in settings.items()]}},
        "session_end_info": {4: {1: 1}},
    }
    return tuple(_summary(f"_hparams_/{name}", {}, "hparams", encoded(part)) for name, part in parts.items())
