"""The files of TensorBoard's projector: vectors, labels and pictures, and the list that names them."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from eagerflow._atomic import replacing
from eagerflow.utils.tensorboard.summary import _array, _picture


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    cells = ([re.sub(r"[\t\r\n]", " ", str(_plain(cell))) for cell in row] for row in rows)
    return "".join("\t".join(row) + "\n" for row in cells).encode()


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\\n]', lambda found: f"\\{ord(found[0]):03o}", text) + '"'


def _labels(metadata: Any, header: Sequence[str] | None) -> bytes:
    if header is None:
        return _lines([each] for each in _plain(metadata))
    rows = [header, *_plain(metadata)]
    if any(len(row) != len(header) for row in rows):
        raise AssertionError(f"add_embedding: expected {len(header)} labels a row, as metadata_header has")
    return _lines(rows[len(header) == 1 :])  # the projector takes a lone heading for a label


def write_embedding(
    log_dir: str, name: str, step: int, mat: Any, metadata: Any, label_img: Any, header: Sequence[str] | None
) -> None:
    vectors = _array(mat)
    counts = [len(each) for each in (metadata, label_img) if each is not None]
    if vectors.ndim != 2 or set(counts) - {len(vectors)}:
        raise AssertionError(
            "add_embedding: expected a matrix, with as many labels and images as it has rows, "
            f"got shape {vectors.shape} and counts {counts}"
        )
    folder = f"{step:05}/" + re.sub(r"[%/\\]|^\.", lambda found: f"%{ord(found[0]):02x}", name)
    opening = f"embeddings {{ tensor_name: {_quoted(f'{name}:{step:05}')} "
    files = {"tensors.tsv": "".join("\t".join(map(str, row)) + "\n" for row in vectors.tolist()).encode()}
    entry = f"{opening}tensor_path: {_quoted(f'{folder}/tensors.tsv')}"
    if metadata is not None:
        files["metadata.tsv"] = _labels(metadata, header)
        entry += f" metadata_path: {_quoted(f'{folder}/metadata.tsv')}"
    if label_img is not None:
        _picture(images := _array(label_img), "NCHW", square=True).save(sprite := io.BytesIO(), "PNG")
        files["sprite.png"], (height, width) = sprite.getvalue(), images.shape[2:]
        path = _quoted(f"{folder}/sprite.png")
        entry += f" sprite {{ image_path: {path} single_image_dim: [{width}, {height}] }}"
    Path(log_dir, folder).mkdir(parents=True, exist_ok=True)
    for file_name, content in files.items():
        Path(log_dir, folder, file_name).write_bytes(content)
    listing = Path(log_dir, "projector_config.pbtxt")
    earlier = listing.read_bytes().splitlines() if listing.exists() else []
    lines = [*(each for each in earlier if not each.startswith(opening.encode())), f"{entry} }}\n".encode()]
    with replacing("add_embedding", listing, durable=False) as file:
        file.write(b"\n".join(lines))
