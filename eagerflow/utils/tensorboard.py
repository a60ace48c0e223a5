"""Logging for TensorBoard. tensorboardX encodes the events."""

from __future__ import annotations

import itertools
import os
import socket
import time
from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import peek
from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._extras import require

__all__ = ["SummaryWriter"]

_file_numbers = itertools.count()
_POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)  # TensorFlow's bins, up to 1e20
_DEFAULT_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])


def _library(part: str) -> Any:
    return require(f"tensorboardX.{part}", "tensorboard", "SummaryWriter")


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


def _as_bytes(image: np.ndarray) -> np.ndarray:
    """tensorboardX would let values out of range wrap round."""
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


class SummaryWriter:
    """Writes event files in `log_dir`, by default under `runs/`. Values may be tensors, arrays or numbers.

    Each event is written at once, which meets any `max_queue` and `flush_secs`.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self._summary, self._events = _library("summary"), _library("proto.event_pb2")
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir, self.filename_suffix = os.fspath(log_dir or default), filename_suffix
        self._files: dict[str, Any] = {}
        self._file(self.log_dir)
        if purge_step is not None:
            log = self._events.SessionLog
            self._write(self.log_dir, purge_step, None, session_log=log(status=log.START))

    def _file(self, folder: str) -> Any:
        # tensorboardX's own SummaryWriter loses queued events on flush, and reuses file names.
        if folder not in self._files:
            os.makedirs(folder, exist_ok=True)
            suffix = f".{os.getpid()}.{next(_file_numbers)}{self.filename_suffix}"
            writer = _library("event_file_writer").EventsWriter
            self._files[folder] = writer(os.path.join(os.path.abspath(folder), "events"), suffix)
            self._files[folder].flush()
        return self._files[folder]

    def _write(self, folder: str, step: Any, walltime: float | None, **content: Any) -> None:
        when = time.time() if walltime is None else walltime
        file = self._file(folder)
        file.write_event(self._events.Event(wall_time=when, step=0 if step is None else int(step), **content))
        file.flush()

    def _log(self, summary: Any, tag: str, step: Any, walltime: float | None, folder: str = "") -> None:
        summary.value[0].tag = tag  # tensorboardX replaces spaces and punctuation
        self._write(folder or self.log_dir, step, walltime, summary=summary)

    def get_logdir(self) -> str:
        """The folder of the event files."""
        return self.log_dir

    def _scalar(self, value: Any) -> Any:
        return self._summary.scalar("scalar", float(_number(value)))

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number."""
        if new_style or double_precision:
            raise NotImplementedError("add_scalar: new_style and double_precision are not supported")
        self._log(self._scalar(scalar_value), tag, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: dict[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers for one chart, each in a subfolder of its own."""
        for tag, value in tag_scalar_dict.items():
            folder = os.path.join(self.log_dir, f"{main_tag.replace('/', '_')}_{tag}")
            self._log(self._scalar(value), main_tag, global_step, walltime, folder)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log Markdown text."""
        self._log(self._summary.text("text", text_string), f"{tag}/text_summary", global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log the distribution of `values`."""
        edges = _DEFAULT_EDGES if isinstance(bins, str) and bins == "tensorflow" else bins
        self._log(
            self._summary.histogram("histogram", _array(values), edges, max_bins), tag, global_step, walltime
        )

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of uint8 or uint16, or of floats from 0 to 1."""
        if isinstance(img_tensor, require("PIL.Image", "tensorboard", "add_image").Image):
            if (mode := img_tensor.mode) not in ("1", "L", "LA", "RGB", "RGBA", "I;16", "I;16B", "I;16L"):
                raise ValueError(f"add_image: expected grey or RGB, got mode {mode}; convert it")
            dataformats = "HWC" if mode in ("LA", "RGB", "RGBA") else "HW"
        image = _as_bytes(_array(img_tensor))
        if image.ndim == len(dataformats) and (axis := dataformats.upper().find("C")) >= 0:
            if image.shape[axis] == 2:
                image = image.take([0, 0, 0, 1], axis)
            elif image.shape[axis] > 4:
                raise TypeError(
                    f"add_image: expected 1 to 4 channels, got shape {image.shape} as {dataformats}; "
                    "set dataformats"
                )
        self._log(self._summary.image("image", image, dataformats=dataformats), tag, global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Log hyperparameters with the metrics that they gave, in the subfolder `run_name`."""
        if hparam_domain_discrete:
            raise NotImplementedError("add_hparams: hparam_domain_discrete is not supported")
        if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
            raise TypeError("add_hparams: hparam_dict and metric_dict should be dicts")
        settings = {name: _number(value) for name, value in hparam_dict.items() if value is not None}
        metrics = {name: self._scalar(value) for name, value in metric_dict.items()}
        folder = os.path.join(self.log_dir, run_name or str(time.time()))
        for summary in self._summary.hparams(settings, metrics):
            self._write(folder, global_step, None, summary=summary)
        for name, summary in metrics.items():
            self._log(summary, name, global_step, None, folder)
        self._files.pop(folder).close()

    def flush(self) -> None:
        """Hand everything logged so far to the operating system."""
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        """Close the files. Logging again opens new ones."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
