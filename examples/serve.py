"""Serve one model from a thread pool. The threads share its weights and take no lock."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import eagerflow as ef
from eagerflow import nn

IMAGE_SIZES = (32, 40, 48, 64)


def build_model() -> nn.Module:
    """A classifier for images of any size. A real service would load trained weights into it."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)).eval()


def classify(model: nn.Module, image: np.ndarray) -> tuple[np.ndarray, float]:
    """One request: the class probabilities, and the seconds they took."""
    start = time.perf_counter()
    with ef.inference_mode():  # grad mode belongs to a thread, so it is set here and not around the pool
        probabilities = model(ef.from_numpy(image)[None]).softmax(1)[0].numpy()
    return probabilities, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--requests", type=int, default=2000)
    options = parser.parse_args()
    if min(options.threads, options.requests) < 1:
        parser.error("--threads and --requests must be at least 1")

    ef.manual_seed(0)
    model = build_model()
    random = np.random.default_rng(0)
    images = [random.standard_normal((3, *random.choice(IMAGE_SIZES, 2)), np.float32) for _ in range(32)]
    expected = [classify(model, image)[0] for image in images]
    requests = random.integers(len(images), size=options.requests)

    with ThreadPoolExecutor(options.threads) as pool:
        start = time.perf_counter()
        replies = list(pool.map(lambda number: classify(model, images[number]), requests))
        elapsed = time.perf_counter() - start

    p50, p99 = 1e3 * np.percentile([seconds for _, seconds in replies], [50, 99])
    print(f"{len(replies)} requests on {options.threads} threads: {len(replies) / elapsed:.0f} a second")
    print(f"latency: median {p50:.2f} ms, p99 {p99:.2f} ms")
    if not all(
        np.allclose(reply, expected[number], atol=1e-6) for number, (reply, _) in zip(requests, replies)
    ):
        sys.exit("error: a reply differs from the one that a single thread gives")
    print("every reply equals the one that a single thread gives")


if __name__ == "__main__":
    main()
