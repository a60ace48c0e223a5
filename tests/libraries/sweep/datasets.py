"""datasets: torch formatting, in loaders."""

from tests.libraries.sweep import case, noise


def _rows():
    import datasets
    import numpy as np
    from PIL import Image

    pictures = [Image.fromarray(np.full((4, 5, 3), 20 * row, "uint8")) for row in range(6)]
    columns = {
        "number": range(6), "real": noise(6).tolist(), "flag": [True, False] * 3, "text": list("abcdef"),
        "fixed": noise(6, 2, 3).numpy(), "small": np.arange(6, dtype="uint8"), "image": pictures,
        "ragged": [list(range(row + 1)) for row in range(6)], "nested": [{"a": row} for row in range(6)],
    }  # fmt: skip
    return datasets.Dataset.from_dict(columns)


@case
def formatting():
    import torch

    rows = _rows().with_format("torch")
    halves = _rows().with_format("torch", columns=["real"], dtype=torch.float16, device="cpu")
    return rows[1], rows[1:4], rows["fixed"][:], halves[:2]


@case
def tensors_go_in():
    import datasets
    import torch

    layer = torch.nn.Linear(3, 1)
    torch.nn.init.constant_(layer.weight, 2.0), torch.nn.init.zeros_(layer.bias)
    rows = datasets.Dataset.from_dict({"x": noise(4, 3), "half": noise(4).bfloat16()}).with_format("torch")
    mapped = rows.map(lambda batch: {"y": layer(batch["x"])}, batched=True).filter(lambda row: row["y"] > -1)
    return mapped[:]


@case(over=[0, 2])
def loaders(workers):
    from torch.utils.data import DataLoader

    rows = _rows().remove_columns("ragged")
    stream = rows.to_iterable_dataset(2).shuffle(seed=0, buffer_size=3).with_format("torch")
    stream.set_epoch(1)
    return [list(DataLoader(each, 2, num_workers=workers)) for each in (rows.with_format("torch"), stream)]
