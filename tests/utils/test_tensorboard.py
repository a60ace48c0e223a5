"""SummaryWriter, by reading its files back."""

import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import eagerflow as ef
from eagerflow.utils.tensorboard import SummaryWriter


def logged(folder):
    """(step, value) by tag."""
    values = {}
    for path in folder.glob("events.out.tfevents.*"):
        rest = path.read_bytes()
        while rest:
            end = 12 + struct.unpack_from("<Q", rest)[0]
            event, rest = Event.FromString(rest[12:end]), rest[end + 4 :]
            values |= {value.tag: (event.step, value) for value in event.summary.value}
    return values


def test_events_are_on_disk_before_close(tmp_path):
    with SummaryWriter(tmp_path, purge_step=0) as writer:
        writer.add_scalar("train/loss (mean)", ef.ones(1, requires_grad=True) / 2, ef.tensor(7))
        writer.add_text("notes", "|a|b|")
        writer.add_histogram("weights", ef.nn.Parameter(ef.arange(5.0)), np.int64(2))
        writer.add_image("image", ef.tensor([[[0.0, 1.5]]]))
        writer.add_images("images", ef.rand(2, 3, 4, 4))
        writer.add_scalars("both", {"a": 1, "b": np.float32(2)})
        writer.add_hparams(
            {"lr": 0.1, "name": "adam", "unset": None}, {"score": ef.tensor(3.0)}, run_name="trial"
        )
        values = logged(tmp_path)
    step, loss = values["train/loss (mean)"]
    assert (step, loss.simple_value) == (7, 0.5)
    assert values["notes/text_summary"][1].tensor.string_val == [b"|a|b|"]
    assert (values["weights"][1].histo.num, values["weights"][1].histo.sum) == (5, 10)
    picture = Image.open(io.BytesIO(values["image"][1].image.encoded_image_string))
    assert np.asarray(picture)[0, :, 0].tolist() == [0, 255]
    assert values["images"][1].image.width == 8
    assert logged(tmp_path / "both_b")["both"][1].simple_value == 2
    trial = logged(tmp_path / "trial")
    assert trial["score"][1].simple_value == 3
    assert b"adam" in trial["_hparams_/session_start_info"][1].metadata.plugin_data.content


def test_logging_after_close_overwrites_nothing(tmp_path):
    writer = SummaryWriter(tmp_path)
    for tag in "ab":
        writer.add_scalar(tag, 1)
        writer.close()
    assert set(logged(tmp_path)) == {"a", "b"}
    with pytest.raises(AssertionError, match="one number"):
        writer.add_scalar("c", ef.ones(2))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.summary", None)
    with pytest.raises(ImportError, match=r"eagerflow\[tensorboard\]"):
        SummaryWriter(tmp_path)
