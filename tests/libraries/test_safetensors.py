"""safetensors."""

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.libraries.sweep.safetensors import samples, tied_and_packed_weights


def test_each_dtype_comes_back_whole_and_in_slices(tmp_path):
    tensors = samples()
    save_file(tensors, tmp_path / "file")
    loaded = load_file(tmp_path / "file")
    for name, tensor in tensors.items():
        assert (loaded[name].dtype, loaded[name].tolist()) == (tensor.dtype, tensor.tolist())
    with safe_open(tmp_path / "file", "pt") as file:
        assert torch.equal(file.get_slice("bfloat16")[1:, :2], tensors["bfloat16"][1:, :2])


def test_tied_weights_are_saved_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state, incompatible, refusals = tied_and_packed_weights()
    assert "3.weight" not in load_file("file") and torch.equal(
        state["3.weight"], load_file("file")["0.weight"]
    )
    assert incompatible == [[], []] and refusals == ["RuntimeError", "ValueError"]
