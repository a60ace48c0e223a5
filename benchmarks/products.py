"""Matrix products against the machine's limits: its arithmetic, and the rate at which it reads memory."""

import argparse
import statistics
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from harness import OURS, PEER, Result, alternate, both, figure, measure, print_row, show
from timing import median_seconds

# Rows, inputs and outputs of a linear layer: a query, a prompt, a batch of sentences, a recording.
SHAPES = (
    (14, 384, 1536),
    (25, 768, 3072),
    (51, 576, 1536),
    (128, 768, 768),
    (384, 3072, 768),
    (1500, 384, 384),
)
# The inputs and outputs of each linear layer of a Llama of 135M weights.
LLAMA = [(576, 576), (576, 192), (576, 192), (576, 576), (576, 1536), (576, 1536), (1536, 576)] * 30 + [
    (576, 49152)
]
FORMS = ("float32", "bfloat16", "int8", "int4")
_UNCACHED_BYTES = 200 << 20  # of weights, so that each comes from memory, as in a model


def linear_rates(T: ModuleType, seconds: float) -> dict[str, float]:
    """GFLOP/s in float32."""
    rates = {}
    for rows, inputs, outputs in SHAPES:
        count = min(_UNCACHED_BYTES // (4 * inputs * outputs), 24)
        x, weights = T.rand(rows, inputs), [T.rand(outputs, inputs) for _ in range(count)]

        def multiply(x: Any = x, weights: list[Any] = weights) -> None:
            for weight in weights:
                T.nn.functional.linear(x, weight)

        work = 2e-9 * rows * inputs * outputs * count
        rates[f"{rows}x{inputs}x{outputs}"] = work / median_seconds(multiply, seconds / len(SHAPES))
    return rates


def decoding(T: ModuleType, form: str, seconds: float) -> dict[str, float]:
    """One token's products. Quantized layers get bfloat16, as that model has it."""
    dtype, layers = T.float32 if form == "float32" else T.bfloat16, []
    for inputs, outputs in LLAMA:
        layer = T.nn.Sequential(T.nn.Linear(inputs, outputs, bias=False, dtype=dtype))
        if form.startswith("int"):
            layer = T.quantization.quantize_weights(layer, bits=int(form[3:]))
        layers.append((layer[0].forward, T.rand(1, 1, inputs).to(dtype), layer))
    stored = sum(each.nbytes for *_, layer in layers for each in layer.state_dict().values())

    @T.no_grad()
    def step() -> None:
        for forward, x, _ in layers:
            forward(x)

    # Memory's rate varies with the machine's other tenants, so the quickest ways to read take turns with it.
    buffer, row = T.ones(sum(a * b for a, b in LLAMA) // 1024, 1024), T.ones(1024)
    actions = step, buffer.sum, lambda: buffer @ row
    turns = [[median_seconds(action, seconds / 15) for action in actions] for _ in range(5)]
    taken, *reads = map(statistics.median, zip(*turns))
    return {
        "ms": 1e3 * taken,
        "gb_per_second": 1e-9 * stored / taken,
        "limit": 1e-9 * buffer.nbytes / min(reads),
    }


def compare_products(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    timing = {"seconds": options.seconds}
    peak = max(measure(library, "peak", **timing) for library in libraries)
    rates = alternate(libraries, options.rounds, "linear_rates", **timing)
    print(f"\n{'':15}{'GFLOP/s':-^20} {f'of peak, {peak:.0f}':-^19}")
    print_row("linear", OURS, PEER, OURS, PEER)
    for shape in ("x".join(map(str, each)) for each in SHAPES):
        shares = [(rate := figure(rates, library, shape)) and rate / peak for library in (OURS, PEER)]
        print_row(shape, *both(rates, shape, ".0f"), *(show(share, ".0%") for share in shares))
    print(f"\n{'':15}{'a token, ms':-^20} {'GB/s':-^19} {'a plain read':-^19}")
    print_row("135M weights", OURS, PEER, OURS, PEER, "GB/s", "our share")
    steps = {}
    for form in FORMS:
        able = [OURS] if form.startswith("int") else libraries
        results = steps[form] = alternate(able, options.rounds, "decoding", form=form, **timing)
        share = statistics.median(each["gb_per_second"] / each["limit"] for each in results[OURS]["rounds"])
        cells = *both(results, "ms", ".1f"), *both(results, "gb_per_second", ".0f")
        print_row(form, *cells, f"{results[OURS]['limit']:.0f}", f"{share:.0%}")
    return {"products": {"peak": peak, "rates": rates, "decoding": steps}}
