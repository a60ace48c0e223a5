"""Rows of a dataset become batches of tensors."""

import datasets
import torch


def test_formatted_rows_go_through_a_loader():
    rows = datasets.Dataset.from_dict({"x": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], "y": [0, 1, 0]})
    rows = rows.with_format("torch").map(lambda row: {"total": row["x"].sum()})
    first, last = torch.utils.data.DataLoader(rows, 2)
    assert (first["x"].dtype, first["y"].dtype) == (torch.float32, torch.int64)
    assert (first["total"].tolist(), last["x"].tolist()) == ([3, 7], [[5, 6]])
