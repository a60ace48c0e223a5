"""safetensors: each dtype in both directions, slices, and models with tied weights."""

from pathlib import Path

from tests.libraries.sweep import case, noise, on_pytorch, same_weights

DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float8_e4m3fn float8_e5m2 float16 bfloat16
    float32 float64 complex64"""


def samples():
    import torch

    values = torch.arange(15.0).view(3, 5) * 1.5
    return {name: values.to(getattr(torch, name)) for name in DTYPES.split()} | {
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
        "row": noise(4, 3)[2],
        "parameter": torch.nn.Parameter(noise(2)),
        "convolved": torch.nn.functional.conv2d(torch.ones(1, 16, 3, 3), torch.ones(16, 16, 1, 1))
        * values[:, :3],
    }


def exchange(writes):
    from safetensors.torch import load, load_file, save, save_file

    if writes:
        save_file(samples(), "file", {"a": "b"})
    return load_file("file"), load(Path("file").read_bytes()), save(samples())


@case
def saved_by_pytorch():
    return exchange(on_pytorch())


@case(eagerflow_first=True)
def saved_by_eagerflow():
    return exchange(not on_pytorch())


@case(over=["mmap", "pread"])
def slices(backend):
    from safetensors import safe_open
    from safetensors.torch import save_file

    save_file(samples(), "file")
    keys = (..., 1, slice(1, None), (slice(None), slice(1, 4)), (1, slice(2)), (slice(0, 2), 3))
    with safe_open("file", "pt", device="cpu", backend=backend) as file:
        parts = {name: [file.get_slice(name)[key] for key in keys] for name in DTYPES.split()}
        file.get_tensor("float32").zero_()
    with safe_open("file", "pt") as file:  # the write did not reach the file
        return parts, file.get_tensor("float32"), file.get_slice("row").get_shape()


@case
def tied_and_packed_weights():
    from safetensors.torch import load_model, save_file, save_model
    from torch import nn

    def build():
        model = nn.Sequential(nn.Embedding(5, 4), nn.LSTM(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 5))
        model[3].weight = model[0].weight
        return model

    save_model(same_weights(build()), "file")
    loaded, refusals = build(), []
    incompatible = load_model(loaded, "file")
    for bad in (loaded.state_dict(), {"turned": noise(2, 3).T}):
        try:
            save_file(bad, "other")
        except (RuntimeError, ValueError) as error:
            refusals.append(type(error).__name__)
    return loaded.state_dict(), list(map(list, incompatible)), refusals
