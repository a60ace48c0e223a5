"""The messages that `SummaryWriter` logs. Their field numbers are those of TensorBoard's .proto files."""

from __future__ import annotations

import io
import wave
from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import peek
from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._extras import require
from eagerflow.utils.tensorboard._events import Single, encoded

__all__ = ["audio", "histogram", "hparams", "image", "scalar", "text", "video"]

_Summary = dict[int, Any]
_POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)  # TensorFlow's bins, up to 1e20
_DEFAULT_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])
_GRID_COLUMNS = 8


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
    buckets = {6: [*map(float, edges[first : last + 2])], 7: [0.0, *map(float, counts[first : last + 1])]}
    return _summary(name, {5: dict(enumerate(map(float, totals), 1)) | buckets})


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


def _picture(pixels: np.ndarray, dataformats: str) -> Any:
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
    batch, columns = (
        batch[..., [0, 0, 0, 1][: channels + 2]] if channels < 3 else batch,
        min(count, _GRID_COLUMNS),
    )
    batch = np.pad(batch, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    grid = batch.reshape(-1, columns, *batch.shape[1:]).swapaxes(1, 2)
    return _pillow().fromarray(grid.reshape(len(grid) * height, columns * width, -1))


def _saved(tag: str, picture: Any, **options: Any) -> _Summary:
    picture.save(file := io.BytesIO(), **options)
    return _summary(tag, {4: {1: picture.height, 2: picture.width, 3: len(picture.mode), 4: file.getvalue()}})


def image(tag: str, tensor: Any, *, dataformats: str = "NCHW") -> _Summary:
    """An image, or a batch as a grid: of uint8 or uint16, or of floats from 0 to 1."""
    if isinstance(tensor, _pillow().Image):
        if (mode := tensor.mode) not in ("1", "L", "LA", "RGB", "RGBA", "I;16", "I;16B", "I;16L"):
            raise ValueError(f"add_image: expected grey or RGB, got mode {mode}; convert it")
        dataformats = "HWC" if mode in ("LA", "RGB", "RGBA") else "HW"
    return _saved(tag, _picture(_array(tensor), dataformats), format="PNG")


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
