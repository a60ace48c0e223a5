"""From samples to batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_tensor, tensor


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    if type(model) is dict:
        return items
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)  # type: ignore[call-arg]
        result = copy.copy(model)
        result.update(items)
        return result
    except TypeError:
        return items


def _sequence_like(model: Any, items: list[Any]) -> Any:
    """Named tuples and other sequence types are kept, but a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        return type(model)(items)
    except TypeError:
        return items


def default_convert(data: Any) -> Any:
    """One sample, with the NumPy numbers and arrays in it turned into tensors."""
    if isinstance(data, (np.ndarray, np.generic)):
        return data if data.dtype.kind in "SUO" else as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _sequence_like(data, [default_convert(each) for each in data])
    return data


def collate_tensor_fn(batch: Any, *, collate_fn_map: Any = None) -> Tensor:
    return ef.stack(list(batch))


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: Any = None) -> Tensor:
    if len({(np.shape(each), getattr(each, "dtype", None)) for each in batch}) == 1:
        return tensor(np.array(batch))
    return ef.stack([as_tensor(each) for each in batch])


# Programs add their own types. A type is looked up exactly, and then in this order as a base.
default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: collate_tensor_fn,
    str: lambda batch, **_: batch,
    bytes: lambda batch, **_: batch,
    np.ndarray: collate_numpy_array_fn,
    np.generic: lambda batch, **_: tensor(np.array(batch) if len(set(map(type, batch))) == 1 else batch),
    float: lambda batch, **_: tensor(batch, dtype=ef.float64),
    int: lambda batch, **_: tensor(batch),
}


def default_collate(batch: Any) -> Any:
    """Stack samples along a new first dimension, field by field through mappings and sequences."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def collate(batch: Any, *, collate_fn_map: Mapping[Any, Callable[..., Any]] | None = None) -> Any:
    """`default_collate`, where `collate_fn_map` has the function for each type, or tuple of types."""
    first, known = batch[0], collate_fn_map or {}
    for kind in (type(first),) if type(first) in known else known:
        if isinstance(first, kind):
            return known[kind](batch, collate_fn_map=known)
    if isinstance(first, Mapping):
        return _mapping_like(
            first, {key: collate([each[key] for each in batch], collate_fn_map=known) for key in first}
        )
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"default_collate: each element in the batch should be of equal size, got lengths "
                f"{sorted(lengths)}; pad them in a collate_fn"
            )
        return _sequence_like(first, [collate(field, collate_fn_map=known) for field in zip(*batch)])
    raise TypeError(
        "default_collate: batch must contain tensors, NumPy arrays, numbers, dicts or lists, "
        f"found {type(first)}; convert it in the dataset (ToTensor for images), or pass a collate_fn"
    )
