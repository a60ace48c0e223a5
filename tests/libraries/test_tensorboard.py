"""TensorBoard serves what `SummaryWriter` logged."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from tests.libraries.sweep.tensorboard import Board


def test_each_dashboard_has_its_data(tmp_path):
    tag = 'quoted "\\é"'
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", 0.5, 3)
        writer.add_audio("sound", torch.zeros(80), sample_rate=8000)
        writer.add_pr_curve("curve", torch.tensor([0, 1, 1]), torch.tensor([0.1, 0.5, 1]), num_thresholds=3)
        writer.add_image_with_boxes(
            "boxes", torch.zeros(3, 20, 20), torch.tensor([[2, 2, 18, 18]]), labels="a"
        )
        writer.add_mesh("cloud", torch.ones(1, 4, 3))
        writer.add_embedding(torch.zeros(2, 2), tag=tag)
        writer.add_embedding(torch.eye(2), ["a\tb", torch.tensor(7)], tag=tag)
    SummaryWriter(tmp_path).add_embedding(torch.ones(1, 2), global_step=1)
    board = Board(tmp_path)
    assert board.json("scalars/scalars", tag="loss")[0][1:] == [3, 0.5]
    assert board.json("audio/audio", tag="sound")[0]["contentType"] == "audio/wav"
    assert board.json("pr_curves/pr_curves", tag="curve")["."][0]["precision"] == pytest.approx([2 / 3, 1, 1])
    assert board.json("mesh/meshes", tag="cloud", sample=0)[0]["data_shape"] == [1, 4, 3]
    key = board.json("images/images", tag="boxes")[0]["query"].partition("=")[2]
    picture = Image.open(io.BytesIO(board.bytes("images/individualImage", blob_key=key)))
    assert (picture.getpixel((18, 15)), picture.getpixel((15, 15))) == ((255, 0, 0), (0, 0, 0))
    names = [each["tensorName"] for each in board.json("projector/info")["embeddings"]]
    assert names == [f"{tag}:00000", "default:00001"]
    assert np.frombuffer(board.bytes("projector/tensor", name=names[0]), "float32").tolist() == [1, 0, 0, 1]
    assert board.bytes("projector/metadata", name=names[0]) == b"a b\n7\n"
