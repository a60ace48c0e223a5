"""What TensorBoard's own plugins serve from the files of `SummaryWriter`."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboard import program
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter
from werkzeug.test import Client

from tests.libraries.sweep import case, noise


class Board:
    """TensorBoard's web application on a folder, with no socket."""

    def __init__(self, folder):
        board = program.TensorBoard(server_class=lambda application, flags: Client(application))
        board.configure(logdir=str(folder), load_fast="false", reload_interval=0, reload_task="blocking")
        self.client = board._make_server()

    def bytes(self, path, **query):
        response = self.client.get(f"/data/plugin/{path}", query_string={"run": ".", **query})
        assert response.status_code == 200, response.data
        return response.data

    def json(self, path, **query):
        return json.loads(self.bytes(path, **query))


def written(log):
    with SummaryWriter(tempfile.mkdtemp(dir=Path.cwd())) as writer:
        log(writer)
    return writer.log_dir


@case
def embeddings():
    def log(writer):
        images = noise(5, 1, 4, 4).sigmoid()
        writer.add_embedding(noise(5, 3), [[n, "é"] for n in range(5)], images, 3, "a/b", ["x", "y"])
        writer.add_embedding(noise(2, 2), ["cat", "dog"])

    board, names = Board(written(log)), ("a/b:00003", "default:00000")
    sprite = Image.open(io.BytesIO(board.bytes("projector/sprite_image", name=names[0])))
    return (
        board.json("projector/info")["embeddings"],
        [np.frombuffer(board.bytes("projector/tensor", name=name), "float32") for name in names],
        [board.bytes("projector/metadata", name=name).decode() for name in names],
        np.asarray(sprite),
    )


@case
def curves():
    def log(writer):
        writer.add_pr_curve("made", noise(99) > 0, noise(99, seed=1).sigmoid(), 1, 11, np.arange(99), 5.0)
        writer.add_pr_curve_raw("raw", *noise(6, 5).abs().numpy(), 2, 5, walltime=5.0)
        writer.add_histogram_raw("bins", 0, 2, 5, 6, 9, [1, 2], [2, 3], 1, 5.0)
        writer.add_custom_scalars({"all": {"a": ["Multiline", ["x", "y"]], "b": ["Margin", ["x", "y", "z"]]}})

    board = Board(written(log))
    return (
        [board.json("pr_curves/pr_curves", tag=tag) for tag in ("made", "raw")],
        board.json("histograms/histograms", tag="bins"),
        board.json("custom_scalars/layout"),
    )


@case
def meshes():
    points, faces = noise(1, 4, 3), torch.tensor([[[0, 1, 2], [1, 2, 3]]])
    board = Board(written(lambda writer: writer.add_mesh("m", points, points.abs(), faces, {"a": 1}, 2, 5.0)))
    parts = [
        board.bytes("mesh/data", tag="m", sample=0, step=2, content_type=kind).hex()
        for kind in ("VERTEX", "FACE", "COLOR")
    ]
    return board.json("mesh/meshes", tag="m", sample=0), parts


@case
def tensors():
    values = {
        "float": noise(2, 3),
        "long": torch.arange(3),
        "bool": noise(2) > 0,
        "double": noise(1).double(),
    }
    events = EventAccumulator(written(lambda writer: [writer.add_tensor(*each) for each in values.items()]))
    return [make_ndarray(events.Reload().Tensors(tag)[0].tensor_proto) for tag in values]
