"""The pretrained examples give the same logits on eagerflow and on PyTorch."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import eagerflow as ef

ROOT = Path(__file__).parents[2]
MODULES = ("model_files", "gpt2", "classify_photo", "generate_text")


def examples_on(library):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIBRARY", library)
        patch.syspath_prepend(ROOT / "examples" / "pretrained")
        modules = {name: importlib.import_module(name) for name in MODULES}
    for name in MODULES:
        del sys.modules[name]
    return SimpleNamespace(**modules, torch=modules["model_files"].torch)


OURS, THEIRS = examples_on("eagerflow"), examples_on("torch")


@pytest.fixture(scope="module")
def tiny_resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    settings = {
        "input_size": [3, 64, 64],
        "crop_pct": 0.9,
        "interpolation": "bicubic",
        "mean": 0.5,
        "std": 0.2,
    }
    config = {"architecture": "resnet18", "num_classes": 3, "num_features": 32, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config | {"label_names": ["cat", "dog", "eel"]}))
    torch.manual_seed(0)
    model = THEIRS.classify_photo.ResNet18(3, 32)
    model(torch.randn(4, 3, 64, 64))
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return str(folder)


@pytest.fixture(scope="module")
def tiny_gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    config = {**OURS.gpt2.DISTILGPT2, "vocab_size": 27, "n_positions": 64, "n_embd": 24, "n_layer": 2}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "gpt2", "eos_token_id": 26}))
    vocabulary = {letter: index for index, letter in enumerate("abcdefghijklmnopqrstuvwxyz.")}
    tokenizer = {
        "version": "1.0", "added_tokens": [], "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }  # fmt: skip
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    ef.manual_seed(0)
    state = OURS.gpt2.GPT2(config).state_dict()
    stored = {f"transformer.{key}": value.t() if ".c_" in key else value for key, value in state.items()}
    ef.save(stored | {"transformer.h.0.attn.bias": ef.ones(1)}, folder / "model.safetensors")
    return str(folder)


@pytest.fixture
def photo(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def chosen(name, request):
    if "/" not in name:
        return request.getfixturevalue(name)
    try:
        for file in ("config.json", "model.safetensors"):
            OURS.model_files.model_file(name, file)
    except SystemExit as error:
        pytest.skip(str(error))
    return name


@pytest.mark.parametrize("name", ["tiny_resnet", OURS.classify_photo.MODEL])
def test_resnet_logits(name, request, photo):
    def logits(examples):
        model, config = examples.classify_photo.load_model(name)
        return model(examples.classify_photo.prepare(photo, config["pretrained_cfg"])).detach().numpy()

    name = chosen(name, request)
    np.testing.assert_allclose(logits(OURS), logits(THEIRS), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["tiny_gpt2", OURS.generate_text.MODEL])
def test_gpt2_logits_with_a_cache_match_pytorchs_without(name, request):
    def logits(examples, pieces):
        model, T = examples.gpt2.load_model(name), examples.torch
        tokens, cache = T.tensor([[3, 1, 4, 1, 5, 9, 26]]), model.new_cache(1, 7)
        with T.no_grad():
            features = [model(tokens[:, start:end], cache, start) for start, end in pieces]
            return model.logits(T.cat(features, 1)).numpy()

    name = chosen(name, request)
    cached = logits(OURS, [(0, 3), (3, 4), (4, 6), (6, 7)])
    np.testing.assert_allclose(cached, logits(THEIRS, [(0, 7)]), rtol=0, atol=1e-3)


def run(example, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
    example.main()
    return capsys.readouterr().out


def test_label_files(tiny_resnet, photo, tmp_path, monkeypatch, capsys):
    def named(data, *options):
        (tmp_path / "labels").write_bytes(data)
        arguments = photo, "--model", tiny_resnet, "--labels", tmp_path / "labels", *options
        return run(OURS.classify_photo, monkeypatch, capsys, *arguments)

    text = "\n".join(["кит", "пёс", "чиж"])
    expected = named(text.encode())
    assert "  пёс\n" in expected and named(text.encode("cp1251"), "--encoding", "cp1251") == expected
    for other in (f"{text}\n\n", f"\ufeff\n{text} \n \n", text.replace("\n", "\r\n\r\n")):
        assert named(other.encode()) == expected
    for data, cause in (
        (text.encode("cp1251"), "--encoding"),
        ("a\nb\nc".encode("utf-16-le"), "null characters"),
        (b"a\nb\n\n", "2 labels"),
        (b"", "0 labels"),
    ):
        with pytest.raises(SystemExit, match=cause):
            named(data)


def test_the_programs(tiny_resnet, tiny_gpt2, photo, monkeypatch, capsys):
    assert "eel" in run(OURS.classify_photo, monkeypatch, capsys, photo, "--model", tiny_resnet)
    with pytest.raises(SystemExit, match="config.json"):
        run(
            OURS.classify_photo, monkeypatch, capsys, Path(tiny_resnet, "config.json"), "--model", tiny_resnet
        )
    greedy = "abc", "--model", tiny_gpt2, "--tokens", 5, "--temperature", 0
    ours, theirs = (run(each.generate_text, monkeypatch, capsys, *greedy) for each in (OURS, THEIRS))
    assert ours == theirs and len(ours.strip()) == 8
    drawn = "abc", "--model", tiny_gpt2, "--seed", 1, "--temperature", 20
    assert len({run(OURS.generate_text, monkeypatch, capsys, *drawn) for _ in range(2)}) == 1


def test_the_runner_reports_tokens_a_second(tiny_gpt2, tmp_path):
    settings = "--no-torch", "--rounds=1", "--seconds=0.01", "--tokens=2", "--json", tmp_path / "out.json"
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/run.py", "generation", "--gpt2", tiny_gpt2, *settings], check=True
    )
    assert json.loads((tmp_path / "out.json").read_text())["generation"]["eagerflow"]["tokens_per_second"] > 0
