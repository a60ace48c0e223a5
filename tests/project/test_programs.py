"""The examples and the benchmark runner, started as a user starts them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import harness as runner
import numpy as np
import pytest
import runtimes

ROOT = Path(__file__).parents[2]


def launch(program, *arguments, status=0):
    command = [sys.executable, str(ROOT / program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_classifier_learns_the_digits_and_shows_backends():
    output = launch("examples/classify_images.py", "--epochs", 3, "--profile", "--int8")
    assert float(re.findall(r"int8 ([\d.]+)%", output)[-1]) > 93
    assert float(re.findall(r"test accuracy ([\d.]+)%", output)[-1]) > 93
    assert re.search(r"conv.*(onednn|native|reference)", output)


def test_classifier_trains_on_idx_files_of_any_size(tmp_path):
    labels = np.arange(129, dtype=np.uint8) % 3
    images = (labels[:, None, None] == np.arange(9)[:, None] // 3).repeat(5, axis=2).astype(np.uint8)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (tmp_path / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())
    output = launch("examples/classify_images.py", "--data", tmp_path, "--epochs", 20)
    assert "9x5, 3 classes" in output
    assert "20/20: test accuracy 100.0%" in output


def test_classifier_reports_a_bad_folder_in_one_line(tmp_path):
    error = launch("examples/classify_images.py", "--data", tmp_path, status=1)
    assert re.fullmatch(r"error: .* has no file train-images.*\n", error)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_language_model_learns_a_repeating_text(tmp_path, cell):
    (tmp_path / "text").write_text("the cat sat\n" * 30, encoding="utf-8-sig")
    settings = ("--cell", cell, "--width", 48, "--steps", 80, "--temperature", 0, "--prompt", "the c")
    assert "the cat sat\nthe cat sat\n" in launch("examples/language_model.py", tmp_path / "text", *settings)


@pytest.mark.parametrize(("text", "cause"), [("", "is empty"), ("hello", "too short: 5 characters")])
def test_language_model_refuses_too_little_text(tmp_path, text, cause):
    (tmp_path / "text").write_text(text)
    assert cause in launch("examples/language_model.py", tmp_path / "text", status=1)


def test_served_replies_equal_the_serial_ones():
    assert "every reply equals" in launch("examples/serve.py", "--requests", 64)


def test_runner_compares_with_pytorch(tmp_path):
    settings = "--rounds", 1, "--seconds", 0.01, "--tuned", "--dnnl", "none"
    launch("benchmarks/run.py", "mlp", *settings, "--json", tmp_path / "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    mlp = report["workloads"]["mlp"]
    assert mlp["eagerflow"]["losses"] == pytest.approx(mlp["torch"]["losses"], rel=1e-3)
    assert report["geometric_mean"]["time_ratio"] == pytest.approx(mlp["time_ratio"])
    assert report["machine"]["torch"]["version"]
    assert report["geometric_mean"]["tuned_ratio"] == pytest.approx(mlp["tuned_ratio"])
    assert report["machine"]["other_onednn"] is None
    speed = mlp["eagerflow"]["step_ms"] / mlp["eagerflow_other_onednn"]["step_ms"]
    assert report["geometric_mean"]["other_onednn_speed"] == pytest.approx(speed)
    assert mlp["flops"] == 2 * 64 * (2 * 784 * 256 + 3 * 256 * 128 + 3 * 128 * 10)


def test_all_figures_go_to_a_folder_and_a_failure_names_its_log(tmp_path):
    settings = "--folder", tmp_path, "--parts", "width", "--rounds", 1, "--ops"
    launch("benchmarks/everything.py", *settings, "frombuffer")
    assert {row["name"] for row in json.loads((tmp_path / "width.json").read_text())["width"]} == {
        "frombuffer"
    }
    assert "width.txt" in launch("benchmarks/everything.py", *settings, "absent", status=1)
    assert "no op matches absent" in (tmp_path / "width.txt").read_text()
    assert not (tmp_path / "width.json").exists()


def test_chart_of_a_race(tmp_path):
    cases = {name: {"torch": {"ms": ms}, "trace": {"ms": 1.0}} for name, ms in (("a<b", 2.0), ("c", 8.0))}
    (tmp_path / "out.json").write_text(json.dumps({"runtimes": {"2": {"cases": cases}}}))
    launch("benchmarks/chart.py", tmp_path / "out.json", tmp_path / "chart.svg")
    assert all(each in (tmp_path / "chart.svg").read_text() for each in (">a&lt;b<", ">8.00<", ">4.00<"))


def test_runner_races_a_runtime_and_keeps_its_export(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHMARK_CACHE", str(tmp_path))
    race = "--cases", "mobilenet_v2", "--sides", "trace", "onnxruntime", "--cores", 1, "--no-torch"
    launch(
        "benchmarks/run.py", "runtimes", *race, "--rounds", 1, "--seconds", 0.01, "--json", tmp_path / "out"
    )
    row = json.loads((tmp_path / "out").read_text())["runtimes"]["1"]["cases"]["mobilenet_v2"]
    assert row["ratios"]["trace/best"] == row["onnxruntime"]["ms"] / row["trace"]["ms"]
    assert len(list(tmp_path.glob("*-mobilenet_v2.onnx"))) == 1


def test_runner_times_an_op_in_every_style_and_compares_its_results(tmp_path):
    launch("benchmarks/run.py", "width", "--ops", "flipud", "--rounds", 1, "--json", tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text())["width"]
    styles = "float32", "backward", "strided", "float64", "bfloat16", "int64"
    assert {(row["size"], row["style"]) for row in rows} == {
        (a, b) for a in ("small", "large") for b in styles
    }
    assert all(row["fault"] is None and row["ratio"] == row["torch"] / row["eagerflow"] for row in rows)


def test_runner_serves_and_fills_rows_without_pytorch(tmp_path):
    settings = (
        "--no-torch",
        "--rounds",
        1,
        "--seconds",
        0.01,
        "--threads",
        2,
        "--rows",
        20,
        "--serve",
        "mlp",
    )
    launch("benchmarks/run.py", "serving", "row_fill", "startup", *settings, "--json", tmp_path / "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert list(report["serving"]["threads"]["2"]) == ["eagerflow"]
    assert "p99_ms" in report["serving"]["threads"]["2"]["eagerflow"]
    assert "ratio" in report["row_fill"]["20"]
    assert len(report["startup"]["eagerflow"]["rounds"]) == 1 and report["startup"]["ratio"] is None


@pytest.mark.parametrize("ours", [[2.0, 1.01], [2.0, float("nan")]])
def test_runner_fails_when_losses_disagree(monkeypatch, ours):
    losses = {"eagerflow": ours, "torch": [2.0, 1.0]}
    monkeypatch.setattr(runner, "measure", lambda library, task, workload: losses[library])
    with pytest.raises(SystemExit, match="FAILED: the losses of mlp"):
        runner.check_losses(list(losses), "mlp")


@pytest.mark.parametrize("theirs", [[2.0, 1.01], [2.0, float("nan")]])
def test_runner_fails_when_runtimes_disagree(theirs):
    with pytest.raises(SystemExit, match="FAILED: in vit_s, openvino differs from trace"):
        runtimes.check_outputs("vit_s", [("trace", [[2.0, 1.0]]), ("openvino", [theirs])])


def test_runner_reports_what_a_library_cannot_run():
    assert runner.check_losses(["eagerflow"], "absent") == {"eagerflow": {"error": "KeyError: 'absent'"}}
