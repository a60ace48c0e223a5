"""The summary, the graph, the profiler's pictures, `info`, and the tour."""

import gzip
import json
import sys
import types
from pathlib import Path
from xml.etree import ElementTree as ET

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.__main__ import main
from eagerflow._core.memory.counts import CAN_REUSE

NAME = '<script>alert("&")</script>\x1b\n'
SHOWN = '<script>alert("&")</script>\\x1b\\n'


def texts(markup):
    root = ET.fromstring(markup.replace("<br>", "<br/>"))
    assert not any("script" in each.tag for each in root.iter())
    return [text.strip() for text in root.itertext()]


def test_summary_counts_shared_parameters_once():
    shared = nn.Linear(4, 4)
    shared.bias.requires_grad_(False)
    table = ef.summary(nn.Sequential(shared, nn.Sequential(nn.Tanh()), shared), ef.ones(5, 4), depth=1)
    assert [" ".join(line.split()) for line in table.splitlines()[2:]] == [
        "(model) Sequential 20 80 B 1 [5, 4] 80 B",
        "0 Linear 20 80 B 2 [5, 4] 160 B",
        "1 Sequential 1 [5, 4] 80 B",
        "Parameters: 20, of which 16 are trainable",
        "Memory: 80 B of parameters, 0 B of buffers, 240 B of outputs from the innermost layers",
    ]
    assert "Output" not in ef.summary(shared)


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.table = nn.BatchNorm1d(3), nn.Embedding(2, 3, max_norm=0.01)
        self.cache, self.steps = [], 0

    def forward(self, x, fail):
        self.steps += 1
        self.cache.append(self.table(ef.arange(2)))
        self.norm.train()(x.add_(ef.rand(3)))
        self.norm.running_var = ef.zeros(3)
        if fail:
            raise ZeroDivisionError
        return {"x": x, "none": None}


def test_summary_changes_nothing():
    model, lazy, x = Restless(), nn.LazyLinear(2), ef.ones(4, 3)
    model.norm.eval()

    def state():
        modules = [(each.training, len(each._forward_hooks)) for each in model.modules()]
        values = [each.tolist() for each in (x, ef.get_rng_state(), *model.state_dict().values())]
        return modules, values, model.steps, len(model.cache)

    before = state()
    assert "[4, 3]" in ef.summary(model, x, fail=False)
    with pytest.raises(ZeroDivisionError):
        ef.summary(model, x, True)
    assert state() == before
    assert "Parameters: 8," in ef.summary(lazy, x)
    assert lazy.has_uninitialized_params()
    assert state() == before


@pytest.mark.skipif(not CAN_REUSE, reason="no automatic reuse on this Python")
def test_the_graph_agrees_with_the_profiler():
    def program():
        left, right = ef.multi_out(ef.add((x * 2).neg(), x).flatten(), 2)
        return ef.add(left.mul_(2).add_(1), right.t() * 3).sum()

    x = ef.ones(2, 2, requires_grad=True)
    with ef.profiler.profile() as profile:
        watched = program()
    assert str(ef.graph(program())) == str(ef.graph(watched))
    drawn = [(box.title, box.style.flag) for box in ef.graph(watched)._boxes]
    calls = [(event.name, event.inplace.name) for event in profile.events()]
    assert [each for each in drawn if each[0] not in ("leaf", "identity")] == [
        each for each in calls if each[0] not in ("multi_out", "copy")
    ]
    assert len({box.style.colour for box in ef.graph(watched)._boxes}) == 6


def test_a_huge_tape_is_cut_short():
    weight = total = ef.ones((), requires_grad=True)
    for _ in range(5000):
        total = total * weight
    picture = ef.graph(total)
    assert len(str(picture).splitlines()) == 203
    assert "earlier nodes" in texts(picture.svg())
    total.backward()
    assert str(ef.graph(total)) == str(picture)
    assert "leaf" in texts(ef.graph(weight).svg())
    with pytest.raises(RuntimeError, match="no tape"):
        ef.graph(weight.detach())


def test_names_stay_text(tmp_path):
    model = nn.Sequential({NAME: nn.Linear(1, 1)})
    methods = {"forward": staticmethod(lambda ctx, x: x * 2)}
    with ef.profiler.profile() as profile, ef.profiler.record_function(NAME):
        output = type(NAME, (ef.autograd.Function,), methods).apply(model(ef.ones(1)))
    picture = ef.graph(output, model)
    assert SHOWN in texts(picture._repr_svg_())
    for shown in (ef.summary(model, ef.ones(1)), profile, profile.key_averages().table()):
        assert SHOWN in texts(shown._repr_html_())
        assert SHOWN in repr(shown)
    assert SHOWN + ".weight" in repr(picture)

    profile.export_chrome_trace(tmp_path / "trace.json")
    profile.export_chrome_trace(tmp_path / "trace.json.gz")
    text = (tmp_path / "trace.json").read_bytes()
    assert gzip.decompress((tmp_path / "trace.json.gz").read_bytes()) == text
    block, *calls = json.loads(text)["traceEvents"]
    assert (block["name"], block["ph"], calls[-1]["name"]) == (NAME, "X", "mul")
    assert all(0 <= each["ts"] <= each["ts"] + each["dur"] <= block["dur"] for each in calls)


def test_info(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["eagerflow", "info"])
    main()
    facts = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert facts["eagerflow"].strip() == ef.__version__
    assert "reference" in facts["Backends"]
    assert int(facts["Threads"].split()[0]) == ef.get_num_threads()
    assert {"oneDNN", "NumPy", "Instruction set"} < set(facts)


def test_info_does_not_list_a_onednn_that_is_missing(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["eagerflow", "info"])
    monkeypatch.setattr(ef.backends.onednn, "version", lambda: None)
    main()
    facts = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert "onednn" in facts["Unavailable"] and "onednn" not in facts["Backends"]


def test_the_tour_runs(tmp_path, monkeypatch):
    import nbclient
    import nbformat
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    root = Path(__file__).parents[2]
    tour = nbformat.read(root / "examples/tour.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in tour.cells)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(ef.__file__).parents[1]))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # With no folders to search, the kernel is this interpreter's.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = nbclient.NotebookClient(tour, manager, timeout=120, resources={"metadata": {"path": tmp_path}})
    client.execute(cleanup_kc=True)
    outputs = [output for cell in tour.cells for output in cell.get("outputs", ())]
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    assert kinds >= {"image/png", "image/svg+xml", "text/html"}
    assert any("SqrtBackward0" in output.get("text", "") for output in outputs)


def test_a_summary_puts_records_back():
    class Memory:
        def __init__(self):
            self.total, self.steps = ef.zeros(2), []

    class Remembering(nn.Module):
        def forward(self, batch):
            self.memory.steps.append(self.memory.total.add_(batch.values.mul_(2)))
            batch.seen = True

    model, batch = Remembering(), types.SimpleNamespace(values=ef.ones(2))
    model.memory = Memory()
    ef.summary(model, batch)
    assert (model.memory.total.tolist(), model.memory.steps) == ([0, 0], [])
    assert (list(vars(batch)), batch.values.tolist()) == (["values"], [1, 1])
