"""Data sets by name, on small folders that the tests write, beside torchvision where it is installed."""

import bz2
import hashlib
import importlib.util
import inspect
import io
import json
import os
import pickle
import struct
import sys
import tarfile
import types
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from eagerflow.vision import datasets
from eagerflow.vision.datasets._sources import SOURCES
from tests.vision.test_idx import IMAGES, LABELS, encode

sio = pytest.importorskip("scipy.io")
sparse = pytest.importorskip("scipy.sparse")
RNG = np.random.default_rng(0)


def bytes_of(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def deep_png(values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 5, 4, 16, 2 * (values.ndim == 3), 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def from_deep_png(data):
    rows = np.frombuffer(zlib.decompress(data[41:-16]), np.uint8).reshape(4, -1)[:, 1:].copy()
    return torch.tensor(rows.view(">u2").astype(np.int32).reshape(4, 5, 3)).permute(2, 0, 1)


def write(path, content):
    """With None, what the name's ending suggests. A function makes new content for each file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content() if callable(content) else content
    floats = RNG.standard_normal(60).astype("<f4").tobytes()
    made = {".pfm": b"PF\n5 4\n-1.0\n" + floats, ".flo": b"PIEH" + struct.pack("<ii", 5, 4) + floats[:160]}
    content = made.get(path.suffix) if content is None else content
    if isinstance(content, (str, bytes)):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix in (".mat", ".bin", ".npy"):
        {".mat": sio.savemat, ".bin": lambda to, value: torch.save(value, to), ".npy": np.save}[path.suffix](
            path, content
        )
    elif path.suffix == ".json":
        path.write_text(json.dumps(content))
    else:
        Image.fromarray(bytes_of(4, 5, 3) if content is None else content).save(path)


def expanded(pattern):
    """As a shell expands braces."""
    if "{" not in pattern:
        return [pattern]
    before, _, rest = pattern.partition("{")
    choices, _, after = rest.partition("}")
    return [path for each in choices.split(",") for path in expanded(before + each + after)]


def grey():
    return bytes_of(4, 5) // 200


def depth():
    return deep_png(RNG.integers(1, 1 << 16, (4, 5)))


def flow():
    return deep_png(RNG.integers(0, 1 << 16, (4, 5, 3)) * (bytes_of(4, 5, 1) > 99))


def records(names, *rows):
    return np.array(list(rows), [(each, object) for each in names.split()])


def table(*rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def faces(*columns):
    return table(*((f"{at}.jpg", *row) for at, row in enumerate(zip(*columns))))


BOX = "<object><name>cat</name><bndbox><xmin>1</xmin></bndbox><pose/></object>"
VOC = {
    "VOCdevkit/VOC2012/ImageSets/{Main,Segmentation}/train.txt": "b\na\nc\n",
    "VOCdevkit/VOC2012/JPEGImages/{a,b,c}.jpg": None,
    "VOCdevkit/VOC2012/SegmentationClass/{a,b,c}.png": grey,
    **{
        f"VOCdevkit/VOC2012/Annotations/{name}.xml": f"<annotation><size> 3 </size>{BOX * count}</annotation>"
        for count, name in enumerate("abc")
    },
}
COCO = {
    "{a,b}.jpg": None,
    "notes.json": {
        "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 3, "file_name": "b.jpg"}],
        "annotations": [{"id": at, "image_id": 7, "caption": f"text {at}"} for at in (2, 1)],
    },
}
BOUNDARIES = np.empty((20, 1), object)
BOUNDARIES[:, 0] = [sparse.csc_matrix(grey().astype(float)) for _ in range(20)]
TRAIN_TEST = [{}, {"split": "test"}]
# The files of each, and the keywords to read them with.
CASES = {
    "Caltech101": (
        {
            "caltech101/101_ObjectCategories/{Faces,ant,BACKGROUND_Google}/image_000{1,2}.jpg": None,
            "caltech101/Annotations/{Faces_2,ant}/annotation_000{1,2}.mat": lambda: {
                "obj_contour": RNG.random((2, 3))
            },
        },
        [{}, {"target_type": ["annotation", "category"]}],
    ),
    "Caltech256": ({"caltech256/256_ObjectCategories/{001.a/001,002.b/002}_000{1,2}.jpg": grey}, [{}]),
    "CLEVRClassification": (
        {
            "clevr/CLEVR_v1.0/images/{train,test}/a.png": None,
            "clevr/CLEVR_v1.0/scenes/CLEVR_train_scenes.json": {
                "scenes": [{"image_filename": "a.png", "objects": [1, 2]}]
            },
        },
        TRAIN_TEST,
    ),
    "Country211": ({"country211/valid/{AD,FR}/{1,2}.jpg": None}, [{"split": "valid"}]),
    "EuroSAT": ({"eurosat/2750/{River,Forest}/1.jpg": None}, [{}]),
    "DTD": (
        {"dtd/dtd/images/{b,a}/1.jpg": None, "dtd/dtd/labels/val2.txt": "b/1.jpg\na/1.jpg\n"},
        [{"split": "val", "partition": 2}],
    ),
    "FGVCAircraft": (
        {
            "fgvc-aircraft-2013b/data/images/{1,2}.jpg": None,
            "fgvc-aircraft-2013b/data/families.txt": "B 7\nA 3\n",
            "fgvc-aircraft-2013b/data/images_family_trainval.txt": "2 A 3\n1 B 7\n",
        },
        [{"annotation_level": "family"}],
    ),
    "Flowers102": (
        {
            "flowers-102/jpg/image_0000{1,2,3}.jpg": None,
            "flowers-102/imagelabels.mat": {"labels": np.uint8([77, 1, 102])},
            "flowers-102/setid.mat": {"trnid": np.uint16([3, 1]), "tstid": np.uint16([2, 3])},
        },
        TRAIN_TEST,
    ),
    "Food101": (
        {
            "food-101/images/{pie,egg}/{1,2}.jpg": None,
            "food-101/meta/train.json": {"pie": ["pie/2", "pie/1"], "egg": ["egg/1"]},
        },
        [{}],
    ),
    "GTSRB": (
        {
            "gtsrb/GTSRB/{Training/00000,Training/00001,Final_Test/Images}/{1,2}.ppm": None,
            "gtsrb/GT-final_test.csv": "Filename;ClassId\n2.ppm;16\n",
        },
        TRAIN_TEST,
    ),
    "Imagenette": ({"imagenette2-160/train/{n01440764,n03425413}/1.JPEG": None}, [{"size": "160px"}]),
    "ImageNet": (
        {"val/{n2,n1}/1.JPEG": None, "meta.bin": ({"n1": ("a", "b"), "n2": ("c",)}, [])},
        [{"split": "val"}],
    ),
    "Omniglot": ({"omniglot-py/images_background/{Greek,Greek_(old)}/character0{1,2}/{1,2}.png": None}, [{}]),
    "Places365": (
        {
            "{data_256_standard/a,test_large}/1.jpg": None,
            "categories_places365.txt": "/a/b 0\n/a/c 1\n",
            "places365_train_standard.txt": "/a/1.jpg 1\n",
            "places365_test.txt": "1.jpg\n",
        },
        [{"small": True}, {"split": "test"}],
    ),
    "RenderedSST2": ({"rendered-sst2/valid/{negative,positive}/1.png": None}, [{"split": "val"}]),
    "StanfordCars": (
        {
            "stanford_cars/cars_train/{a,b}.jpg": None,
            "stanford_cars/devkit/cars_train_annos.mat": {
                "annotations": records("fname class", ("b.jpg", 2), ("a.jpg", 1))
            },
            "stanford_cars/devkit/cars_meta.mat": {"class_names": np.array(["x", "y z"], object)},
        },
        [{}],
    ),
    "SUN397": (
        {"SUN397/b/bar/indoor/sun_1.jpg": None, "SUN397/ClassName.txt": "/a/abbey\n/b/bar/indoor\n"},
        [{}],
    ),
    "SVHN": ({"train_32x32.mat": {"X": bytes_of(32, 32, 3, 2), "y": np.uint8([[10], [4]])}}, [{}]),
    "STL10": (
        {
            "stl10_binary/{train,test,unlabeled}_X.bin": lambda: bytes_of(3, 3, 96, 96).tobytes(),
            "stl10_binary/{train,test}_y.bin": bytes([1, 10, 4]),
            "stl10_binary/fold_indices.txt": "0 1\n2 0\n",
            "stl10_binary/class_names.txt": "a\nb\n",
        },
        [*TRAIN_TEST, {"split": "train+unlabeled", "folds": 1}],
    ),
    "SEMEION": (
        {"semeion.data": table(*([*bytes_of(256) // 128, *np.eye(10)[at]] for at in (3, 0)))},
        [{"download": False}],
    ),
    "USPS": (
        {
            "usps.bz2": bz2.compress(
                table(
                    *(
                        [label, *(f"{at}:{RNG.uniform(-1, 1):.6f}" for at in range(1, 257))]
                        for label in (10, 1)
                    )
                ).encode()
            )
        },
        [{}],
    ),
    "EMNIST": (
        {
            "EMNIST/raw/emnist-{balanced,letters,byclass,mnist}-train-images-idx3-ubyte": encode(IMAGES),
            "EMNIST/raw/emnist-{balanced,letters,byclass,mnist}-train-labels-idx1-ubyte": encode(LABELS),
        },
        [{"split": each} for each in ("balanced", "letters", "byclass", "mnist")],
    ),
    "FER2013": (
        {
            "fer2013/icml_face_data.csv": "emotion, Usage, pixels\n"
            + "".join(
                f"{at},{use},{table(bytes_of(48 * 48))}"
                for at, use in enumerate(["PublicTest", "Training", "PrivateTest"])
            )
        },
        TRAIN_TEST,
    ),
    "MovingMNIST": (
        {"MovingMNIST/mnist_test_seq.npy": bytes_of(20, 2, 4, 4)},
        [{}, {"split": "test", "split_ratio": 3}],
    ),
    "CelebA": (
        {
            "celeba/img_align_celeba/{0,1,2}.jpg": None,
            "celeba/list_eval_partition.txt": faces([0, 2, 0]),
            "celeba/identity_CelebA.txt": faces([5, 6, 7]),
            "celeba/list_{bbox,landmarks_align}_celeba.txt": lambda: "3\nx y\n" + faces(*bytes_of(2, 3)),
            "celeba/list_attr_celeba.txt": "3\nBald Young\n" + faces([1, -1, -1], [-1, 1, 1]),
        },
        [{}, {"split": "all", "target_type": ["identity", "bbox", "landmarks"]}, {"target_type": []}],
    ),
    "Cityscapes": (
        {
            "leftImg8bit/train/{ulm,bonn}/{a,b}_leftImg8bit.png": None,
            "gtFine/train/{ulm,bonn}/{a,b}_gtFine_{instanceIds,labelIds}.png": grey,
            "gtFine/train/{ulm,bonn}/{a,b}_gtFine_polygons.json": {"a": 1},
        },
        [{}, {"target_type": ["semantic", "polygon"]}],
    ),
    "CocoDetection": (COCO, [{"annFile": "notes.json"}]),
    "CocoCaptions": (COCO, [{"annFile": "notes.json"}]),
    "Flickr30k": (
        {"{a,b}.jpg": None, "notes": "b.jpg#0\tone\na.jpg#0\ttwo words\nb.jpg#1\tthree\n"},
        [{"ann_file": "notes"}],
    ),
    "Kitti": (
        {
            "Kitti/raw/{training,testing}/image_2/{1,2}.png": None,
            "Kitti/raw/training/label_2/{1,2}.txt": lambda: table(
                ["Car", *bytes_of(14)], ["Van", *bytes_of(14)]
            ),
        },
        [{}, {"train": False}],
    ),
    "OxfordIIITPet": (
        {
            "oxford-iiit-pet/images/{great_dane,Bengal}_1.jpg": None,
            "oxford-iiit-pet/annotations/trimaps/{great_dane,Bengal}_1.png": grey,
            "oxford-iiit-pet/annotations/trainval.txt": "great_dane_1 2 2 1\nBengal_1 1 1 1\n",
        },
        [{}, {"target_types": ["segmentation", "binary-category"]}],
    ),
    "SBDataset": (
        {
            "train.txt": "a\n",
            "img/a.jpg": None,
            "cls/a.mat": {"GTcls": {"Segmentation": grey(), "Boundaries": BOUNDARIES}},
        },
        [{}, {"mode": "segmentation"}],
    ),
    "VOCDetection": (VOC, [{}]),
    "VOCSegmentation": (VOC, [{}]),
    "Sintel": (
        {
            "Sintel/{training,test}/{clean,final}/{a,b}/{1,2,3}.png": None,
            "Sintel/training/flow/{a,b}/{1,2}.flo": None,
        },
        [{"pass_name": "both"}, {"split": "test"}],
    ),
    "KittiFlow": (
        {
            "KittiFlow/{training,testing}/image_2/{1,2}_{10,11}.png": None,
            "KittiFlow/training/flow_occ/{1,2}_10.png": flow,
        },
        TRAIN_TEST,
    ),
    "FlyingChairs": (
        {
            "FlyingChairs/data/{1,2,3}_{img1.ppm,img2.ppm,flow.flo}": None,
            "FlyingChairs/FlyingChairs_train_val.txt": "1\n2\n1\n",
        },
        [{}, {"split": "val"}],
    ),
    "FlyingThings3D": (
        {
            "FlyingThings3D/frames_cleanpass/TRAIN/A/{0,1}/{left,right}/{1,2,3}.png": None,
            "FlyingThings3D/optical_flow/TRAIN/A/{0,1}/into_{future,past}/{left,right}/{1,2,3}.pfm": None,
        },
        [{"camera": "both"}],
    ),
    "HD1K": (
        {
            "hd1k/hd1k_{input,challenge}/image_2/00000{0,1}_00{10,11,12}.png": None,
            "hd1k/hd1k_flow_gt/flow_occ/00000{0,1}_00{10,11,12}.png": flow,
        },
        TRAIN_TEST,
    ),
    "CarlaStereo": ({"carla-highres/trainingF/{a,b}/{im0.png,im1.png,disp0GT.pfm,disp1GT.pfm}": None}, [{}]),
    "CREStereo": (
        {
            "CREStereo/{shapenet,reflective,tree,hole}/1_{left,right}.jpg": None,
            "CREStereo/{shapenet,reflective,tree,hole}/1_{left,right}.disp.png": depth,
        },
        [{}],
    ),
    "ETH3DStereo": (
        {
            "ETH3D/two_view_{training,test}/a/im{0,1}.png": None,
            "ETH3D/two_view_training_gt/a/disp0GT.pfm": None,
            "ETH3D/two_view_training_gt/a/mask0nocc.png": grey,
        },
        TRAIN_TEST,
    ),
    "FallingThingsStereo": (
        {
            "FallingThings/{single/a/b,mixed/c}/1.{left,right}.jpg": None,
            "FallingThings/{single/a/b,mixed/c}/1.{left,right}.depth.png": depth,
            "FallingThings/{single/a/b,mixed/c}/_camera_settings.json": {
                "camera_settings": [{"intrinsic_settings": {"fx": 768.2}}]
            },
        },
        [{}, {"variant": "both"}],
    ),
    "InStereo2k": (
        {
            "InStereo2k/train/{a,b}/{left,right}.png": None,
            "InStereo2k/train/{a,b}/{left,right}_disp.png": depth,
        },
        [{}],
    ),
    "Kitti2012Stereo": (
        {
            "Kitti2012/{training,testing}/colored_{0,1}/{1,2}_10.png": None,
            "Kitti2012/training/disp_noc/{1,2}_10.png": depth,
        },
        TRAIN_TEST,
    ),
    "Kitti2015Stereo": (
        {
            "Kitti2015/{training,testing}/image_{2,3}/{1,2}_10.png": None,
            "Kitti2015/training/disp_occ_{0,1}/{1,2}_10.png": depth,
        },
        TRAIN_TEST,
    ),
    "SceneFlowStereo": (
        {
            "SceneFlow/Monkaa/frames_{clean,final}pass/a/{left,right}/1.png": None,
            "SceneFlow/Monkaa/disparity/a/{left,right}/1.pfm": None,
        },
        [{"variant": "Monkaa", "pass_name": "both"}],
    ),
    "SintelStereo": (
        {
            "Sintel/training/{final_left,final_right,clean_left,clean_right,disparities}/a/{1,2}.png": None,
            "Sintel/training/{occlusions,outofframe}/a/{1,2}.png": grey,
        },
        [{"pass_name": "both"}],
    ),
}


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, (Image.Image, np.ndarray)) or hasattr(value, "numpy"):
        array = np.asarray(value)
        return isinstance(value, Image.Image), hasattr(value, "numpy"), array.dtype, array.tolist()
    return value


def contents(dataset):
    facts = "classes", "class_to_idx", "categories", "attr_names", "labels", "wnids"
    found = {name: plain(getattr(dataset, name)) for name in facts if hasattr(dataset, name)}
    return [plain(dataset[at]) for at in range(len(dataset))], found


@pytest.fixture
def oracle(monkeypatch):
    """It is not to compare the small files with the published checksums, nor to list them in any order."""
    if importlib.util.find_spec("torchvision") is None:
        return None
    sys.modules.setdefault("torchvision._meta_registrations", types.ModuleType("_meta_registrations"))
    theirs, listdir = importlib.import_module("torchvision.datasets"), os.listdir
    for module in vars(theirs).values():
        if inspect.ismodule(module) and hasattr(module, "check_integrity"):
            monkeypatch.setattr(module, "check_integrity", lambda *given, **more: True)
    monkeypatch.setattr(os, "listdir", lambda path: sorted(listdir(path)))
    monkeypatch.setattr(theirs._optical_flow, "read_file", lambda path: Path(path).read_bytes())
    monkeypatch.setattr(theirs._optical_flow, "decode_png", from_deep_png)  # its own needs a CUDA build
    return theirs


def marked(*values):
    return values if len(values) > 1 else [values[0], "marked"]


@pytest.mark.parametrize("name", CASES)
def test_a_folder_reads_as_in_torchvision(name, tmp_path, monkeypatch, oracle):
    if name.startswith("Coco"):
        pytest.importorskip("pycocotools")
    (files, calls), kind = CASES[name], getattr(datasets, name)
    monkeypatch.chdir(tmp_path)
    with pytest.raises((RuntimeError, FileNotFoundError), match=r"not found|has no|No such file"):
        kind(tmp_path, **calls[0])
    for pattern, content in files.items():
        for path in expanded(pattern):
            write(tmp_path / path, content)
    parameters = inspect.signature(kind).parameters
    transforms = {each: marked for each in ("transform", "transforms") if each in parameters}
    for keywords in (*calls, calls[0] | dict(list(transforms.items())[:1])):
        ours = contents(dataset := kind(tmp_path, **keywords))
        assert ours[0] and contents(pickle.loads(pickle.dumps(dataset))) == ours
        if oracle is not None:
            samples, facts = contents(getattr(oracle, name)(str(tmp_path), **keywords))
            assert ours[0] == samples and {key: ours[1].get(key) for key in facts} == facts
    if oracle is not None and name != "EMNIST":
        assert list(parameters) == list(inspect.signature(getattr(oracle, name)).parameters)


def publish(monkeypatch, folder, members):
    with tarfile.open(path := folder / "published.tgz", "w:gz") as archive:
        for name in members:
            Image.fromarray(bytes_of(4, 5, 3)).save(image := io.BytesIO(), "PNG")
            (entry := tarfile.TarInfo(name)).size = image.tell()
            archive.addfile(entry, io.BytesIO(image.getvalue()))
    monkeypatch.setitem(
        SOURCES, "country211.tgz", (path.as_uri(), hashlib.md5(path.read_bytes()).hexdigest())
    )


def test_an_archive_is_fetched_and_unpacked_whole_or_not_at_all(tmp_path, monkeypatch):
    publish(monkeypatch, tmp_path, ["country211/train/AD/1.png", "../outside.png"])
    with pytest.raises(RuntimeError, match="cannot be unpacked"):
        datasets.Country211(tmp_path / "data", download=True)
    assert os.listdir(tmp_path / "data") == ["country211.tgz"] and not (tmp_path / "outside.png").exists()
    publish(monkeypatch, tmp_path, ["country211/train/AD/1.png", "country211/train/FR/1.png"])
    assert datasets.Country211(tmp_path / "data", download=True).targets == [0, 1]
    with pytest.raises(ValueError, match="Unknown value 'val' for argument split"):
        datasets.Country211(tmp_path / "data", "val")
