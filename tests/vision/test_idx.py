"""The reader of IDX files."""

import gzip
import struct

import numpy as np
import pytest

from eagerflow.vision.datasets import idx

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 4), dtype=np.uint8)
LABELS = np.arange(6, dtype=np.uint8)


def encode(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "name", ["train-{}-idx{}-ubyte", "train-{}.idx{}-ubyte", "emnist-train-{}-idx{}-ubyte.gz"]
)
def test_idx_is_read_whatever_its_name_says(tmp_path, name, pack):
    (tmp_path / name.format("images", 3)).write_bytes(pack(encode(IMAGES)))
    (tmp_path / name.format("labels", 1)).write_bytes(pack(encode(LABELS)))
    images, labels = idx.load_split(tmp_path, "train")
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(labels, LABELS)


BAD_IMAGES = [
    (b"", "empty"),
    (encode(IMAGES)[:2], "truncated: the header"),
    (encode(IMAGES)[:9], "truncated: the header"),
    (encode(IMAGES)[:-1], "truncated: .* needs 120 bytes, found 119"),
    (gzip.compress(encode(IMAGES))[:-9], "truncated: the gzip stream"),
    (gzip.compress(encode(IMAGES))[:-8] + bytes(8), "damaged gzip"),
    (gzip.compress(gzip.compress(encode(IMAGES))), "gzipped twice"),
    (encode(IMAGES) + b"\0", "too long"),
    (encode(LABELS), "expected images .* holds labels"),
    (encode(IMAGES[:5]), "5 images, but .* 6 labels"),
    (encode(IMAGES[:0]), "implausible header"),
    (b"\0\0\x0d\x03" + encode(IMAGES)[4:], "type 0x08 .* got 0x0d"),
    (b"\0\0\x08\x03" + b"\xff" * 100, "implausible header"),
    (struct.pack(">4I", 0x803, 2**20, 64, 64), "truncated: .* found 0"),
    (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    (b"label,pixel0\n", "not an IDX file"),
]


@pytest.mark.parametrize(("content", "cause"), BAD_IMAGES, ids=[cause for _, cause in BAD_IMAGES])
def test_bad_idx_gets_one_line_with_file_and_cause(tmp_path, content, cause):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(content)
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(encode(LABELS))
    with pytest.raises(idx.DataError, match=cause) as error:
        idx.load_split(tmp_path, "test")
    assert "t10k-images" in str(error.value)
    assert "\n" not in str(error.value)


def test_missing_and_ambiguous_idx_files(tmp_path):
    with pytest.raises(idx.DataError, match="not a folder"):
        idx.load_split(tmp_path / "absent", "train")
    with pytest.raises(idx.DataError, match="no file train-images-idx3-ubyte"):
        idx.load_split(tmp_path, "train")
    for name in ("digits", "letters"):
        (tmp_path / f"{name}-train-images-idx3-ubyte").write_bytes(encode(IMAGES))
    with pytest.raises(idx.DataError, match="several data sets"):
        idx.load_split(tmp_path, "train")
