"""Logging for TensorBoard."""

from __future__ import annotations

import io
import os
import socket
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow.utils.tensorboard import summary
from eagerflow.utils.tensorboard._embedding import write_embedding
from eagerflow.utils.tensorboard._events import FileWriter
from eagerflow.utils.tensorboard._graph import graph_def, traced_graph

__all__ = ["FileWriter", "SummaryWriter"]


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
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir, self.filename_suffix = os.fspath(log_dir or default), filename_suffix
        self._files: dict[str, FileWriter] = {}
        file = self._get_file_writer()
        if purge_step is not None:
            file._restart_at(purge_step)

    def _get_file_writer(self, subfolder: str = "") -> FileWriter:
        if subfolder not in self._files:
            self._files[subfolder] = FileWriter(
                os.path.join(self.log_dir, subfolder), filename_suffix=self.filename_suffix
            )
        return self._files[subfolder]

    @property
    def file_writer(self) -> FileWriter:
        """Its `add_summary` takes what the functions of `summary` give."""
        return self._get_file_writer()

    def get_logdir(self) -> str:
        """The folder of the event files."""
        return self.log_dir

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
        number = summary.scalar(tag, scalar_value, new_style, double_precision)
        self.file_writer.add_summary(number, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: dict[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers for one chart, each in a subfolder of its own."""
        for tag, value in tag_scalar_dict.items():
            file = self._get_file_writer(f"{main_tag.replace('/', '_')}_{tag}")
            file.add_summary(summary.scalar(main_tag, value), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log Markdown text."""
        self.file_writer.add_summary(summary.text(tag, text_string), global_step, walltime)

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
        self.file_writer.add_summary(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of uint8 or uint16, or of floats from 0 to 1."""
        picture = summary.image(tag, img_tensor, dataformats=dataformats)
        self.file_writer.add_summary(picture, global_step, walltime)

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

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a figure of matplotlib, or a list of them as a grid."""
        pictures = []
        for each in figure if isinstance(figure, list) else [figure]:
            each.savefig(file := io.BytesIO(), format="png")
            pictures.append(np.asarray(summary._pillow().open(file).convert("RGB")))
            if close:
                import matplotlib.pyplot as plt

                plt.close(each)
        self.add_image(tag, np.stack(pictures), global_step, walltime, "NHWC")

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
    ) -> None:
        """Log clips of shape (batch, time, channels, height, width)."""
        self.file_writer.add_summary(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log one channel of samples from -1 to 1."""
        self.file_writer.add_summary(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log a whole tensor, for programs that read the events."""
        message = summary.tensor_proto(tag, tensor)
        self.file_writer.add_summary(message, global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a histogram from its totals, and each bin's right edge and count."""
        message = summary.histogram_raw(tag, min, max, num, sum, sum_squares, bucket_limits, bucket_counts)
        self.file_writer.add_summary(message, global_step, walltime)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | str | None = None,
    ) -> None:
        """Log an image with boxes drawn on it, each a row of left, top, right and bottom."""
        message = summary.image_boxes(tag, img_tensor, box_tensor, rescale, dataformats, labels)
        self.file_writer.add_summary(message, global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall, from labels of 0 and 1 and their predicted probabilities."""
        message = summary.pr_curve(tag, labels, predictions, num_thresholds, weights)
        self.file_writer.add_summary(message, global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall, from the counts at each threshold."""
        if weights is not None:
            raise ValueError("add_pr_curve_raw: counts cannot be weighted afterwards; leave weights out")
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        message = summary.pr_curve_raw(tag, *counts, precision, recall, num_thresholds)
        self.file_writer.add_summary(message, global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: dict[str, Any] | None = None,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log point clouds, or with `faces` meshes. Each tensor has the shape (batch, count, 3)."""
        message = summary.mesh(tag, vertices, colors, faces, config_dict)
        self.file_writer.add_summary(message, global_step, walltime)

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log the rows of `mat` for the projector, each with a label and an image of shape (C, H, W).

        With `metadata_header`, a label is a row with a value for each heading.
        """
        write_embedding(self.log_dir, tag, int(global_step or 0), mat, metadata, label_img, metadata_header)

    def add_custom_scalars(self, layout: dict[str, dict[str, Any]]) -> None:
        """Chart logged scalars together: `{category: {title: [kind, tags]}}`.

        The kind is "Multiline", or "Margin" with the tags of a value and of its two bounds.
        """
        self.file_writer.add_summary(summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """`add_custom_scalars` with one chart of several lines."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """`add_custom_scalars` with one chart of a value between two bounds."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Draw a model's calls on these inputs, grouped by its modules. `verbose` prints them."""
        graph = traced_graph(model, input_to_model, use_strict_trace)
        if verbose:
            print(graph)
        self.file_writer._add({4: graph_def(model, graph)}, 0, None)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Log hyperparameters with the metrics that they gave, in the subfolder `run_name`."""
        settings = summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        metrics = [summary.scalar(name, value) for name, value in metric_dict.items()]
        file = FileWriter(
            os.path.join(self.log_dir, run_name or str(time.time())), filename_suffix=self.filename_suffix
        )
        for each in (*settings, *metrics):
            file.add_summary(each, global_step)

    def flush(self) -> None:
        """Everything logged so far is with the operating system already."""

    def close(self) -> None:
        """End the files. Logging again begins new ones."""
        self._files.clear()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
