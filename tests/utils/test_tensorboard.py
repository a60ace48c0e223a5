"""SummaryWriter, by reading its files back."""

import io
import struct
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from tensorboardX import summary as theirs
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.graph_pb2 import GraphDef
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

import eagerflow as ef
from eagerflow.utils.tensorboard import FileWriter, SummaryWriter, summary
from eagerflow.utils.tensorboard._events import encoded


def events(folder):
    for path in folder.glob("events.out.tfevents.*"):
        rest = path.read_bytes()
        while rest:
            end = 12 + struct.unpack_from("<Q", rest)[0]
            for start, stop in ((0, 8), (12, end)):
                assert struct.unpack_from("<I", rest, stop)[0] == masked_crc32c(rest[start:stop])
            event, rest = Event.FromString(rest[12:end]), rest[end + 4 :]
            yield event


def logged(folder):
    """(step, value) by tag."""
    return {value.tag: (event.step, value) for event in events(folder) for value in event.summary.value}


@pytest.mark.filterwarnings("error")
def test_a_graph_nests_as_its_modules_do(tmp_path):
    class Net(ef.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = ef.nn.Sequential(ef.nn.Linear(3, 4), ef.nn.ReLU(inplace=True))

        def forward(self, x):
            first, second = self.body(x.view(x.shape[0], -1)).chunk(2, 1)
            return first * second.sum().item()

    SummaryWriter(tmp_path).add_graph(Net(), ef.ones(5, 3))
    (graph,) = (GraphDef.FromString(each.graph_def) for each in events(tmp_path) if each.graph_def)
    nodes, layer = {each.name: each for each in graph.node}, "Net/Sequential[body]/Linear[0]"
    assert nodes[f"{layer}/linear"].input == ["Net/view", f"{layer}/weight", f"{layer}/bias"]
    assert nodes["Net/chunk"].input == ["Net/Sequential[body]/ReLU[1]/relu"]
    assert [nodes[name].input for name in ("Net/view", "Net/mul")] == [["input/x"], ["Net/chunk"]]
    assert [each.size for each in nodes["output/output_0"].attr["_output_shapes"].list.shape[0].dim] == [5, 2]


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


def test_messages_are_those_of_tensorboardx():
    def parsed(message):
        return Summary.FromString(encoded(message))

    values, batch = np.arange(-3.0, 40), np.arange(10 * 2 * 3, dtype=np.uint8).reshape(10, 1, 2, 3)
    assert parsed(summary.scalar("a", -1e60)) == theirs.scalar("a", -np.inf)
    assert parsed(summary.text("a", "b")) == theirs.text("a", "b")
    for bins, most in ((7, None), (np.linspace(-50, 50, 31), 4)):
        assert parsed(summary.histogram("a", values, bins, most)) == theirs.histogram("a", values, bins, most)
    assert parsed(summary.image("a", batch)) == theirs.image("a", batch, dataformats="NCHW")
    assert parsed(summary.scalar("a", 0.1, True, True)).value[0].tensor.double_val == [0.1]
    experiment, start, _ = (
        HParamsPluginData.FromString(parsed(each).value[0].metadata.plugin_data.content)
        for each in summary.hparams({"lr": 2, "on": True}, {"score": 0}, {"lr": [1, 2]})
    )
    assert list(experiment.experiment.hparam_infos[0].domain_discrete) == [1, 2]
    assert experiment.experiment.metric_infos[0].name.tag == "score"
    assert start.session_start_info.hparams["on"].bool_value


def test_figures_videos_and_sounds(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_figure("figure", Figure((1, 1), 20), close=False)
        writer.add_video("video", ef.arange(3.0).view(1, 3, 1, 1, 1).expand(2, 3, 1, 4, 4) / 2, -5)
        writer.add_audio("sound", ef.tensor([[0.0, 2.0]]), sample_rate=8000)
    values = logged(tmp_path)
    assert values["figure"][1].image.width == 20 and values["video"][0] == -5
    assert Image.open(io.BytesIO(values["video"][1].image.encoded_image_string)).n_frames == 3
    assert values["sound"][1].audio.encoded_audio_string.endswith(struct.pack("<2h", 0, 32767))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"eagerflow\[tensorboard\]"):
        SummaryWriter(tmp_path).add_image("image", ef.ones(1, 2, 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda writer: writer.add_embedding(ef.ones(3)),
        lambda writer: writer.add_embedding(ef.ones(3, 2), ["a"]),
        lambda writer: writer.add_embedding(ef.ones(1, 2), [["a"]], metadata_header=["x", "y"]),
        lambda writer: writer.add_embedding(ef.ones(1, 2), label_img=ef.ones(1, 2, 2)),
        lambda writer: writer.add_pr_curve("a", ef.ones(2), ef.tensor([0.5, 3])),
        lambda writer: writer.add_pr_curve_raw("a", *ef.ones(6, 200)),
        lambda writer: writer.add_histogram_raw("a", 0, 1, 2, 1, 1, [0, 1], [2]),
        lambda writer: writer.add_image_with_boxes("a", ef.ones(3, 4, 4), ef.ones(2, 4), labels=["one"]),
        lambda writer: writer.add_mesh("a", ef.ones(4, 3)),
        lambda writer: writer.add_custom_scalars_marginchart(["a", "b"]),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, call):
    with pytest.raises((ValueError, AssertionError), match="add_"):
        call(SummaryWriter(tmp_path))
    assert len(list(tmp_path.iterdir())) == 1 and not logged(tmp_path)


def test_messages_of_the_protobuf_package_are_logged(tmp_path):
    message = Summary(value=[Summary.Value(tag="a", simple_value=2)])
    SummaryWriter(tmp_path / "summary").file_writer.add_summary(message, 3)
    FileWriter(tmp_path / "event").add_event(Event(step=3, summary=message))
    assert logged(tmp_path / "summary") == logged(tmp_path / "event") == {"a": (3, message.value[0])}
