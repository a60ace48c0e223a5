"""A case's result as plain data, and how two of them differ."""

from collections.abc import Mapping

import numpy as np


def plain(value):
    """Without tensors. Each becomes its dtype's name and an array."""
    import torch

    if isinstance(value, torch.Tensor):
        dense = value.detach().to_dense()
        narrow = dense.is_floating_point() and dense.element_size() < 4
        array = np.array((dense.float() if narrow else dense).numpy())
        return {"dtype": str(value.dtype).rpartition(".")[2], "values": array}
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if value is None or isinstance(value, (str, bytes, int, float, complex, np.ndarray, np.generic)):
        return value
    raise TypeError(f"a case cannot return a {type(value).__name__}; return its numbers")


def _numbers_differ(ours, theirs, tolerance):
    if ours.shape != theirs.shape:
        return f"shape {ours.shape}, on PyTorch {theirs.shape}"
    if theirs.dtype.kind not in "fc":
        return None if np.array_equal(ours, theirs) else f"{ours}, on PyTorch {theirs}"
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    close = np.isclose(ours, theirs, rtol=0, atol=tolerance * largest, equal_nan=True)
    if close.all():
        return None
    return f"off by {np.abs(ours[~close] - theirs[~close]).max():.3g}, among values up to {largest:.3g}"


def differences(ours, theirs, tolerance, path="result"):
    """Yield a line for each place at which two plain results differ."""
    numbers = (float, complex, np.ndarray, np.generic)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if ours.keys() != theirs.keys():
            yield f"{path}: only one has the keys {sorted(ours.keys() ^ theirs.keys())}"
        for key in sorted(ours.keys() & theirs.keys()):
            yield from differences(ours[key], theirs[key], tolerance, f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs)):
            yield from differences(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(ours, numbers) and isinstance(theirs, numbers):
        if how := _numbers_differ(np.asarray(ours), np.asarray(theirs), tolerance):
            yield f"{path}: {how}"
    elif type(ours) is not type(theirs) or isinstance(ours, list) or ours != theirs:
        yield f"{path}: {ours!r:.300}, on PyTorch {theirs!r:.300}"
