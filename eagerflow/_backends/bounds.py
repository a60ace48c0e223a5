"""What every backend says of a value that is out of its range."""

from collections.abc import Callable
from typing import Any

from eagerflow._core.memory.pool import Array


def bad_label(label: int, classes: int) -> IndexError:
    return IndexError(
        f"Target {label} is out of bounds: the input has {classes} classes, so a class label must be "
        f"from 0 to {classes - 1}, or equal ignore_index"
    )


def bad_row(index: int, rows: int) -> IndexError:
    return IndexError(
        f"embedding: index {index} is out of range for a table of {rows} rows; indices must be from 0 to "
        f"{rows - 1}, so raise num_embeddings or correct the input"
    )


def bad_index(index: int, size: int, name: str, dim: int, error: Callable[[str], Exception]) -> Exception:
    return error(f"{name}: index {index} is out of bounds for dimension {dim} with size {size}")


def check_indices(index: Array, name: str, dim: int, size: int, lowest: int, error: Any) -> None:
    for extreme in (int(index.max()), int(index.min())):
        if not lowest <= extreme < size:
            raise bad_index(extreme, size, name, dim, error)


def bad_probability(value: Any, name: str) -> RuntimeError:
    remedy = "; for raw scores use binary_cross_entropy_with_logits" if name == "input" else ""
    return RuntimeError(
        f"binary_cross_entropy: all elements of {name} should be between 0 and 1, got {value}{remedy}"
    )


def check_probabilities(input: Array, target: Array) -> None:
    for name, values in (("input", input), ("target", target)):
        if (outside := ~((values >= 0) & (values <= 1))).any():
            raise bad_probability(values[outside][0], name)
