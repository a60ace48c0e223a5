"""Files that earlier releases wrote must open for ever: never change or remove one.

Running this file writes the present release's folder, with the values that it computed beside them.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values import dtype as dtypes
from eagerflow.nn.utils import parametrizations

FIXTURES = Path(__file__).with_name("fixtures")


def described(tensor):
    return [str(tensor.dtype), list(tensor.shape), str(tensor.tolist())]


def output(model):
    result = model(ef.arange(32.0).view(2, 4, 4).sin())
    return result[0] if isinstance(result, tuple) else result


def new_run():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    optimizer = ef.optim.AdamW(model.parameters(), 0.1)
    return model, optimizer, ef.optim.lr_scheduler.StepLR(optimizer, 2)


def train(model, optimizer, scheduler):
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(output(model).square().mean())
        losses[-1].backward()
        optimizer.step()
        scheduler.step()
    return [loss.item() for loss in losses]


@pytest.fixture(params=sorted(FIXTURES.glob("*")), ids=lambda folder: folder.name)
def folder(request):
    return request.param


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["tensors.pt", "tensors-older.pt", "tensors.safetensors", "tensors.pickle"])
def test_tensors(folder, name):
    tensors = pickle.loads((folder / name).read_bytes()) if "pickle" in name else ef.load(folder / name)
    assert {key: described(tensor) for key, tensor in tensors.items()} == expected(folder, name)
    if name.endswith(".pt"):
        assert tensors["column"].data_ptr() == tensors["float32"][0, 1:].data_ptr()


def test_training_resumes(folder):
    checkpoint, run = ef.load(folder / "training.pt"), new_run()
    for part, state in zip(run, checkpoint["states"]):
        part.load_state_dict(state)
    ef.set_rng_state(checkpoint["random"])
    assert train(*run) == pytest.approx(expected(folder, "losses"), rel=1e-3)


def test_whole_objects(folder):
    whole = ef.load(folder / "whole.pt", weights_only=False)
    for name, values in expected(folder, "outputs").items():
        np.testing.assert_allclose(output(whole["models"][name]).tolist(), values, atol=1e-4, err_msg=name)
    assert ef.rand(2, generator=whole["generator"]).tolist() == expected(folder, "draws")
    ef.manual_seed(1)
    assert train(*whole["run"]) == pytest.approx(expected(folder, "whole losses"), rel=1e-3)


def write(folder):
    folder.mkdir(parents=True)
    ef.manual_seed(0)
    tensors = {each._name: (ef.arange(6) * 1.5).view(2, 3).to(each) for each in dtypes.ALL}
    tensors |= {
        "column": tensors["float32"][:, 1],
        "empty": ef.zeros(0, 2),
        "parameter": nn.Parameter(ef.ones(())),
    }
    ef.save(tensors, folder / "tensors.pt")
    ef.save(tensors, folder / "tensors-older.pt", _use_new_zipfile_serialization=False)
    (folder / "tensors.pickle").write_bytes(pickle.dumps(tensors))
    descriptions = {key: described(tensor) for key, tensor in tensors.items()}
    values = {
        f"tensors{kind}": dict(descriptions) for kind in (".pt", "-older.pt", ".pickle", ".safetensors")
    }
    del tensors["complex128"], values["tensors.safetensors"]["complex128"]
    ef.save(tensors, folder / "tensors.safetensors")

    run = new_run()
    train(*run)
    ef.save(
        {"states": [part.state_dict() for part in run], "random": ef.get_rng_state()}, folder / "training.pt"
    )
    values["losses"] = train(*run)

    models = {
        "convolutional": nn.Sequential(
            nn.Conv1d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten()
        ),
        "lstm": nn.LSTM(4, 3, 2, bidirectional=True, proj_size=1),
        "transformer": nn.TransformerEncoderLayer(4, 2, 4, activation="gelu"),
        "lazy": nn.Sequential(nn.LazyBatchNorm1d(), nn.Flatten()),
        "weight_norm": nn.utils.weight_norm(nn.Linear(4, 2)),
        "spectral_norm": nn.utils.spectral_norm(nn.Linear(4, 2)),
        "parametrized weight_norm": parametrizations.weight_norm(nn.Linear(4, 2)),
        "parametrized spectral_norm": parametrizations.spectral_norm(nn.Linear(4, 2)),
    }
    generator = ef.Generator().manual_seed(3)
    models = {name: model.eval() for name, model in models.items()}
    ef.save({"models": models, "generator": generator, "run": run}, folder / "whole.pt")
    values["outputs"] = {name: output(model).tolist() for name, model in models.items()}
    values["draws"] = ef.rand(2, generator=generator).tolist()
    ef.manual_seed(1)
    values["whole losses"] = train(*run)
    (folder / "expected.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    write(FIXTURES / ef.__version__)
