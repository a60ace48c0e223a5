"""Train a small convolutional network on 8x8 handwritten digits, or on MNIST-format files."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F
from eagerflow.vision.datasets import idx

DIGITS = Path(__file__).parent / "data" / "digits.csv.gz"
BATCH_SIZE = 64
LEARNING_RATE = 2e-3
Split = tuple[np.ndarray, np.ndarray]


def load_digits() -> tuple[Split, Split]:
    table = np.loadtxt(DIGITS, delimiter=",", dtype=np.uint8)
    images, labels = table[:, :-1].reshape(-1, 8, 8), table[:, -1]
    held_out = np.arange(len(table)) % 5 == 0
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])


def load_folder(folder: Path) -> tuple[Split, Split]:
    train, test = idx.load_split(folder, "train"), idx.load_split(folder, "test")
    size, test_size = train[0].shape[1:], test[0].shape[1:]
    if size != test_size:
        raise idx.DataError(f"{folder}: the training images have size {size}, the test images {test_size}")
    if min(size) < 4:
        raise idx.DataError(f"{folder}: the network needs images of at least 4x4, got {size}")
    if test[1].max() > train[1].max():
        raise idx.DataError(
            f"{folder}: test labels reach {test[1].max()}, training labels only {train[1].max()}"
        )
    return train, test


def to_tensors(split: Split, brightest: int) -> tuple[ef.Tensor, ef.Tensor]:
    images, labels = split
    return ef.tensor(images[:, None] / np.float32(max(brightest, 1))), ef.tensor(labels).long()


def build_model(height: int, width: int, classes: int) -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(
        *stage(1, 32),
        *stage(32, 64),
        nn.Flatten(),
        nn.Linear(64 * (height // 4) * (width // 4), 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


def accuracy(model: nn.Module, images: ef.Tensor, labels: ef.Tensor) -> float:
    model.eval()
    with ef.no_grad():
        guesses = ef.cat([model(batch).argmax(1) for batch in images.split(256)])
    return (guesses == labels).sum().item() / len(labels)


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of IDX files, gzipped or not")
    parser.add_argument("--epochs", type=at_least(1), help="default: 3 with --data, 8 on the digits")
    parser.add_argument("--seed", type=at_least(0), default=0)
    parser.add_argument("--profile", action="store_true", help="show one step's ops and their backends")
    parser.add_argument("--int8", action="store_true", help="also test the model quantized to int8")
    options = parser.parse_args()
    epochs = options.epochs or (3 if options.data else 8)
    try:
        train, test = load_folder(options.data) if options.data else load_digits()
    except (idx.DataError, OSError) as error:
        sys.exit(f"error: {error}")

    ef.manual_seed(options.seed)
    brightest, classes = int(train[0].max()), int(train[1].max()) + 1
    (images, labels), test_set = to_tensors(train, brightest), to_tensors(test, brightest)
    count, _, height, width = images.shape
    print(f"{count} training and {len(test[1])} test images of {height}x{width}, {classes} classes")
    model = build_model(height, width, classes)
    optimizer = ef.optim.Adam(model.parameters(), lr=LEARNING_RATE)

    def step(batch: ef.Tensor) -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        return loss.item()

    for epoch in range(epochs):
        start = time.perf_counter()
        model.train()
        batches = ef.randperm(count).split(BATCH_SIZE)
        with tqdm(batches, desc=f"epoch {epoch + 1}/{epochs}", leave=False) as progress:
            for number, batch in enumerate(progress):
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * (
                    1 - (epoch + number / len(batches)) / epochs
                )
                progress.set_postfix_str(f"loss {step(batch):.3f}", refresh=False)
        seconds = time.perf_counter() - start
        print(f"epoch {epoch + 1}/{epochs}: test accuracy {accuracy(model, *test_set):.1%} ({seconds:.1f} s)")

    if options.int8:
        quantized = ef.quantization.quantize_static(model, images[:1024].split(BATCH_SIZE))
        print(f"float32 accuracy {accuracy(model, *test_set):.2%}, int8 {accuracy(quantized, *test_set):.2%}")

    if options.profile:
        model.train()
        with ef.profiler.profile() as profile:
            step(batches[0])
        print(profile.key_averages().table())


if __name__ == "__main__":
    main()
