"""Forty common calls on small tensors, where the cost is the way to the kernel; and calls on new shapes."""

import statistics
import time
import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from workloads import floats

CALLS = [
    "x + y", "x * 2.0", "x.add_(zero)", "x.exp()", "F.relu(x)", "F.gelu(x)", "T.where(mask, x, y)", "x > 0",
    "x.view(-1)", "x.reshape(4, 32)", "x.t()", "x.unsqueeze(0)", "q.permute(0, 2, 1, 3)", "x.detach()",
    "x[2]", "x[:, 1:5]", "x[index]", "put(3, row)", "x.gather(1, columns)", "F.embedding(index, x)",
    "T.cat([x, y], dim=1)", "T.stack([x, y])", "x.chunk(2, dim=1)", "x.clone()",
    "x.sum()", "x.mean(dim=1)", "x.argmax(-1)", "F.softmax(x, dim=-1)",
    "T.zeros(8, 16)", "T.ones_like(x)", "T.randn(8, 16)", "T.tensor([1.0, 2.0, 3.0])",
    "x @ square", "linear(x)", "layer_norm(x)", "rms_norm(x)", "F.scaled_dot_product_attention(q, q, q)",
    "one.item()", "T.from_numpy(array)", "x.numpy()",
]  # fmt: skip
# On the first `n` positions of a cache, as in decoding.
GROWING = [
    "T.cat([keys, new], dim=2)", "F.scaled_dot_product_attention(new, keys, keys)", "keys * 2.0",
    "new @ keys.transpose(2, 3)", "F.softmax(keys, dim=2)", "keys.sum(2)", "layer_norm(keys)", "linear(keys)",
]  # fmt: skip
_FIRST_LENGTH, _LENGTHS, _WARM_CALLS = 8, 48, 16


def inputs(T: ModuleType) -> dict[str, Any]:
    x, y, nn = floats(T, 8, 16), floats(T, 16, 8).t().contiguous(), T.nn
    layers = {"linear": nn.Linear(16, 16), "layer_norm": nn.LayerNorm(16), "rms_norm": nn.RMSNorm(16)}
    with T.no_grad():
        for layer in layers.values():
            for parameter in layer.parameters():
                parameter.copy_(floats(T, *parameter.shape))
    return layers | {
        "T": T, "F": nn.functional, "x": x, "y": y, "zero": T.zeros(8, 16), "mask": x > y,
        "square": floats(T, 16, 16), "q": floats(T, 1, 2, 8, 16), "index": T.tensor([1, 5, 2, 7]),
        "columns": T.arange(16).view(8, 2), "one": T.ones(()), "array": np.ones((8, 16), np.float32),
        "put": T.zeros(8, 16).__setitem__, "new": floats(T, 1, 2, 1, 16), "row": floats(T, 16),
    }  # fmt: skip


def small_call_values(T: ModuleType) -> dict[str, list[float]]:
    """What the runner compares between the libraries."""
    names, values = inputs(T), {}
    for call in CALLS:
        for _ in range(_WARM_CALLS):
            result = eval(call, names)
        result = result[0] if isinstance(result, tuple) else result
        if result is not None and "randn" not in call:
            values[call] = np.ravel(result.tolist() if hasattr(result, "tolist") else result).tolist()
    return values


def small_calls(T: ModuleType, seconds: float) -> dict[str, float]:
    """Microseconds a call: the median of batches. The layers' parameters need gradients."""
    result = {}
    for call in CALLS:
        timer, number = timeit.Timer(call, "import gc; gc.enable()", globals=inputs(T)), 200
        timer.timeit(number)
        batches, end = [], time.perf_counter() + seconds / len(CALLS)
        while len(batches) < 3 or time.perf_counter() < end:
            batches.append(timer.timeit(number))
        result[call] = 1e6 * statistics.median(batches) / number
    return result


def _microseconds(call: Callable[[Any], Any], keys: Any) -> float:
    start = time.perf_counter()
    call(keys)
    return 1e6 * (time.perf_counter() - start)


def new_shapes(T: ModuleType, text: str) -> dict[str, float]:
    """The first call on a length, and a later one: medians over the lengths."""
    call, first, warm = eval(f"lambda keys: {text}", inputs(T)), [], []
    with T.no_grad():
        for length in range(_FIRST_LENGTH, _FIRST_LENGTH + _LENGTHS):
            keys = T.ones(1, 2, length, 16)
            first.append(_microseconds(call, keys))
            warm.append([_microseconds(call, keys) for _ in range(_WARM_CALLS)][-1])
    return {"first_us": statistics.median(first), "warm_us": statistics.median(warm)}
