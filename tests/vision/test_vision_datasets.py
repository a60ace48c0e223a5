"""Image datasets. Every download is from a file that the test wrote."""

import gzip
import hashlib
import os
import pickle
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

import eagerflow as ef
from eagerflow.utils.data import DataLoader, default_collate
from eagerflow.vision import datasets
from eagerflow.vision import transforms as T
from tests.vision.test_idx import IMAGES, LABELS, encode

ROWS = np.random.default_rng(0).integers(0, 256, (2, 3072), dtype=np.uint8)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    folder.mkdir()
    for name, _ in datasets.MNIST.resources:
        (folder / name).write_bytes(gzip.compress(encode(IMAGES if "images" in name else LABELS)))
    monkeypatch.setattr(datasets.MNIST, "resources", [(path.name, md5(path)) for path in folder.iterdir()])
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"{tmp_path.as_uri()}/absent/", f"{folder.as_uri()}/"])
    return folder


def assert_batches_match_samples(dataset, monkeypatch):
    dataset.transform = T.Compose([T.ToTensor(), T.Normalize((0.1,), (0.3,))])
    expected = default_collate([dataset[0], dataset[1]])
    monkeypatch.setattr(Image, "fromarray", None)  # whole batches need no Pillow
    for got, wanted in zip(next(iter(DataLoader(dataset, 2))), expected, strict=True):
        assert (got.dtype, got.is_contiguous(), got.tolist()) == (wanted.dtype, True, wanted.tolist())


def test_mnist_is_downloaded_and_repaired(tmp_path, mirror, monkeypatch):
    with pytest.raises(RuntimeError, match="download=True"):
        datasets.MNIST(tmp_path)
    datasets.MNIST(tmp_path, download=True)
    (tmp_path / "MNIST/raw/t10k-images-idx3-ubyte.gz").write_bytes(b"<html>")
    dataset = datasets.MNIST(tmp_path, train=False, download=True)
    image, label = dataset[4]
    assert (image.mode, np.asarray(image).tolist(), label) == ("L", IMAGES[4].tolist(), 4)
    assert (dataset.data.dtype, dataset.targets.dtype, len(dataset)) == (ef.uint8, ef.int64, 6)
    assert_batches_match_samples(dataset, monkeypatch)


def test_a_wrong_checksum_leaves_nothing(tmp_path, mirror):
    for path in mirror.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match=r"checksum.*save it as"):
        datasets.MNIST(tmp_path, download=True)
    assert not list((tmp_path / "MNIST/raw").iterdir())


def write_cifar(root, protocol=2, data=ROWS):
    folder = root / datasets.CIFAR10.base_folder
    folder.mkdir(parents=True)
    for name in ("test_batch", *(f"data_batch_{number}" for number in range(1, 6))):
        (folder / name).write_bytes(pickle.dumps({"data": data, "labels": [1, 0]}, protocol))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["a", "b"]}, protocol))
    return folder


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_from_a_folder_and_from_a_download(tmp_path, monkeypatch, protocol):
    folder, archive = write_cifar(tmp_path, protocol), tmp_path / "all.tgz"
    with tarfile.open(archive, "w:gz") as file:
        file.add(folder, folder.name)
    monkeypatch.setattr(datasets.CIFAR10, "url", archive.as_uri())
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(archive))
    assert len(datasets.CIFAR10(tmp_path)) == len(datasets.CIFAR10(tmp_path / "new", download=True)) == 10
    dataset = datasets.CIFAR10(tmp_path / "new", train=False)
    np.testing.assert_array_equal(T.PILToTensor()(dataset[1][0]).flatten().numpy(), ROWS[1])
    assert (dataset.targets, dataset.class_to_idx) == ([1, 0], {"a": 0, "b": 1})
    assert_batches_match_samples(dataset, monkeypatch)


def test_cifar_as_python_2_wrote_it(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02M\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T\x00\x18\x00\x00" + ROWS.tobytes() + b"tb"
    )
    (write_cifar(tmp_path) / "test_batch").write_bytes(
        b"\x80\x02}(U\x04data" + array + b"U\x06labels](K\x01K\x00eu."
    )
    np.testing.assert_array_equal(
        datasets.CIFAR10(tmp_path, False).data.transpose(0, 3, 1, 2).reshape(2, -1), ROWS
    )


def test_cifar_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_cifar(tmp_path, data=Maker())
    with pytest.raises(RuntimeError, match="mkdir"):
        datasets.CIFAR10(tmp_path)
    assert not (tmp_path / "made").exists()


def test_image_folder_skips_strays(tmp_path):
    for name in ("dog/b.PNG", "dog/deep/a.Jpeg", "cat/c.png", ".ipynb_checkpoints/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (3, 2)).save(tmp_path / name)
    for name in ("README", "dog/Thumbs.db", "dog/._b.PNG"):
        (tmp_path / name).write_text("no image")
    (tmp_path / "dog/deep/loop").symlink_to(tmp_path / "dog")
    dataset = datasets.ImageFolder(tmp_path, T.ToTensor(), str)
    assert (dataset.classes, dataset.targets) == (["cat", "dog"], [0, 1, 1])
    assert [(image.shape, label) for image, label in dataset] == [((3, 2, 3), label) for label in "011"]
    (tmp_path / "eel").mkdir()
    with pytest.raises(FileNotFoundError, match="eel"):
        datasets.ImageFolder(tmp_path)
    assert len(datasets.ImageFolder(tmp_path, allow_empty=True).classes) == 3


def test_fake_data_depends_on_the_index_alone():
    state, dataset = ef.get_rng_state(), datasets.FakeData(3, (3, 4, 5))
    assert list(dataset)[2] == dataset[2] != dataset[1]
    assert dataset[0][0].size == (5, 4)
    assert ef.equal(state, ef.get_rng_state())


def test_everything_imports_without_the_extras():
    program = (
        "import sys; sys.modules['PIL'] = sys.modules['tensorboardX'] = None\n"
        "from eagerflow.vision import *; from eagerflow.utils import *\n"
        "datasets.FakeData()[0]"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "eagerflow[vision]; run `pip install pillow`" in result.stderr.splitlines()[-1]
