"""Photographs in files, each with its class."""

from __future__ import annotations

import csv
import json
import os
import tarfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import eagerflow as ef
from eagerflow.vision.datasets._labels import FLOWERS, IMAGENETTE
from eagerflow.vision.datasets._listed import (
    Listed,
    Loader,
    Root,
    as_it_is,
    lines,
    matching,
    matlab,
    one_of,
    some_of,
    together,
)
from eagerflow.vision.datasets._sources import obtained, unpack
from eagerflow.vision.datasets.folder import ImageFolder, default_loader
from eagerflow.vision.datasets.vision import _Transform


def _in_folders(folder: Path, pattern: str) -> tuple[list[str], list[tuple[Any, Any]]]:
    classes = [each.name for each in matching(folder, "*") if each.is_dir()]
    return classes, [
        (path, at) for at, name in enumerate(classes) for path in matching(folder / name, pattern)
    ]


class Caltech101(Listed):
    """Objects of 101 categories. A `target_type` is "category", or "annotation" for the outline."""

    loader = staticmethod(as_it_is)

    def __init__(
        self,
        root: Root,
        target_type: str | list[str] = "category",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.root = os.path.join(self.root, "caltech101")
        self.target_type = some_of("target_type", target_type, ("category", "annotation"))
        if not (folder := Path(self.root, "101_ObjectCategories")).exists():
            inner = obtained(self.root, "caltech-101", download, "caltech-101.zip")
            for archive in matching(inner, "*.tar*"):
                unpack(archive, Path(self.root))
        self.categories = [each.name for each in matching(folder, "*") if each.name != "BACKGROUND_Google"]
        paths = [
            (at, path) for at, name in enumerate(self.categories) for path in matching(folder / name, "*.jpg")
        ]
        self._ef_samples, self.y = [(path, (at, path)) for at, path in paths], [at for at, _ in paths]

    def _ef_target(self, noted: tuple[int, Path]) -> Any:
        label, path = noted
        renamed = {
            "Faces": "Faces_2",
            "Faces_easy": "Faces_3",
            "Motorbikes": "Motorbikes_16",
            "airplanes": "Airplanes_Side_2",
        }
        folder = Path(self.root, "Annotations", renamed.get(path.parent.name, path.parent.name))
        outline = folder / f"annotation_{path.stem.removeprefix('image_')}.mat"
        return together(
            [
                label if each == "category" else matlab(outline, False)["obj_contour"]
                for each in self.target_type
            ]
        )


class Caltech256(Listed):
    """Objects of 256 categories, and clutter."""

    loader = staticmethod(as_it_is)

    def __init__(
        self,
        root: Root,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.root = os.path.join(self.root, "caltech256")
        folder = obtained(self.root, "256_ObjectCategories", download, "256_ObjectCategories.tar")
        self.categories, self._ef_samples = _in_folders(folder, "*.jpg")
        self.y = self._labels


class CLEVRClassification(Listed):
    """Rendered scenes, with their numbers of objects. Those of "test" have None."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        folder = obtained(Path(self.root, "clevr"), "CLEVR_v1.0", download, "CLEVR_v1.0.zip")
        counts: dict[str, int | None] = defaultdict(lambda: None)
        if one_of("split", split, ("train", "val", "test")) != "test":
            scenes = json.loads((folder / "scenes" / f"CLEVR_{split}_scenes.json").read_bytes())["scenes"]
            counts = {each["image_filename"]: len(each["objects"]) for each in scenes}
        self._ef_samples = [(path, counts[path.name]) for path in matching(folder / "images" / split, "*")]


class Country211(ImageFolder):
    """Photographs, by the country that they were taken in."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        root, split = os.path.expanduser(root), one_of("split", split, ("train", "valid", "test"))
        folder = obtained(root, "country211", download, "country211.tgz") / split
        super().__init__(folder, transform, target_transform, loader)
        self.root = root


class EuroSAT(ImageFolder):
    """Satellite images, by the use of the land."""

    def __init__(
        self,
        root: Root,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        root = os.path.expanduser(root)
        super().__init__(
            obtained(Path(root, "eurosat"), "2750", download, "EuroSAT.zip"),
            transform,
            target_transform,
            loader,
        )
        self.root = root


class DTD(Listed):
    """Textures, in ten partitions into splits."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        partition: int = 1,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        one_of("split", split, ("train", "val", "test"))
        listing = f"{split}{one_of('partition', partition, range(1, 11))}.txt"
        folder = obtained(Path(self.root, "dtd"), "dtd", download, "dtd-r1.0.1.tar.gz")
        paths = [folder / "images" / each for each in lines(folder / "labels" / listing)]
        labels = self._ef_name(sorted({path.parent.name for path in paths}))
        self._ef_samples = [(path, labels[path.parent.name]) for path in paths]


class FGVCAircraft(Listed):
    """Aircraft, by "variant", "family" or "manufacturer"."""

    def __init__(
        self,
        root: Root,
        split: str = "trainval",
        annotation_level: str = "variant",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        one_of("split", split, ("train", "val", "trainval", "test"))
        plurals = {"variant": "variants", "family": "families", "manufacturer": "manufacturers"}
        level = one_of("annotation_level", annotation_level, plurals)
        folder = obtained(self.root, "fgvc-aircraft-2013b", download, "fgvc-aircraft-2013b.tar.gz") / "data"
        labels = self._ef_name(lines(folder / f"{plurals[level]}.txt"))
        rows = (each.split(" ", 1) for each in lines(folder / f"images_{level}_{split}.txt"))
        self._ef_samples = [(folder / "images" / f"{name}.jpg", labels[kind]) for name, kind in rows]


class Flowers102(Listed):
    """Flowers of 102 kinds. It needs SciPy."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        keys, folder = {"train": "trnid", "val": "valid", "test": "tstid"}, Path(self.root, "flowers-102")
        key = keys[one_of("split", split, keys)]
        images = obtained(folder, "jpg", download, "102flowers.tgz")
        labels, splits = (
            matlab(obtained(folder, each, download, each)) for each in ("imagelabels.mat", "setid.mat")
        )
        self._ef_name(FLOWERS)
        self._ef_samples = [
            (images / f"image_{each:05}.jpg", int(labels["labels"][each - 1]) - 1)
            for each in splits[key].tolist()
        ]


class Food101(Listed):
    """Dishes of 101 kinds."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        one_of("split", split, ("train", "test"))
        folder = obtained(self.root, "food-101", download, "food-101.tar.gz")
        listed = json.loads((folder / "meta" / f"{split}.json").read_bytes())
        labels = self._ef_name(sorted(listed))
        self._ef_samples = [
            (folder / "images" / f"{each}.jpg", labels[name]) for name in listed for each in listed[name]
        ]


class GTSRB(Listed):
    """German traffic signs."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        folder = Path(self.root, "gtsrb")
        if one_of("split", split, ("train", "test")) == "train":
            images = obtained(folder, "GTSRB/Training", download, "GTSRB-Training_fixed.zip")
            self._ef_samples = _in_folders(images, "*.ppm")[1]
        else:
            images = obtained(folder, "GTSRB/Final_Test/Images", download, "GTSRB_Final_Test_Images.zip")
            table = lines(obtained(folder, "GT-final_test.csv", download, "GTSRB_Final_Test_GT.zip"))
            rows = csv.DictReader(table, delimiter=";", skipinitialspace=True)
            self._ef_samples = [(images / row["Filename"], int(row["ClassId"])) for row in rows]


class _Synsets(ImageFolder):
    """Its folders are named by WordNet's numbers, and each class has several names."""

    def _ef_name(self, root: str, split: str, names: Any) -> None:
        self.root, self.split, self.wnids, self.wnid_to_idx = root, split, self.classes, self.class_to_idx
        self.classes = [names[each] for each in self.wnids]
        self.class_to_idx = {name: label for label, own in enumerate(self.classes) for name in own}


class Imagenette(_Synsets):
    """Ten of ImageNet's classes, at the `size` "full", "320px" or "160px"."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        size: str = "full",
        download: bool = False,
        transform: _Transform = None,
        target_transform: _Transform = None,
        loader: Loader = default_loader,
    ) -> None:
        root, names = os.path.expanduser(root), {"full": "", "320px": "-320", "160px": "-160"}
        name, split = (
            f"imagenette2{names[one_of('size', size, names)]}",
            one_of("split", split, ("train", "val")),
        )
        super().__init__(
            obtained(root, name, download, f"{name}.tgz") / split, transform, target_transform, loader
        )
        self._ef_name(root, split, IMAGENETTE)


class ImageNet(_Synsets):
    """ILSVRC 2012, unpacked as `root/<split>/<wnid>/`, beside `meta.bin` or the development kit's archive."""

    def __init__(self, root: Root, split: str = "train", **kwargs: Any) -> None:
        root = os.path.expanduser(root)
        self.split_folder = str(obtained(root, one_of("split", split, ("train", "val"))))
        if Path(root, "meta.bin").exists():
            names = ef.load(Path(root, "meta.bin"))[0]
        else:
            with tarfile.open(obtained(root, "ILSVRC2012_devkit_t12.tar.gz")) as kit:
                synsets = matlab(kit.extractfile("ILSVRC2012_devkit_t12/data/meta.mat"))["synsets"]
            names = {each[1]: tuple(each[2].split(", ")) for each in synsets}
        super().__init__(self.split_folder, **kwargs)
        self._ef_name(root, split, names)


def _grey(path: Root) -> Any:
    return as_it_is(path).convert("L")


class Omniglot(Listed):
    """Handwritten characters of many alphabets, numbered in the order of their folders' names."""

    def __init__(
        self,
        root: Root,
        background: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader | None = None,
    ) -> None:
        super().__init__(Path(root, "omniglot-py"), None, transform, target_transform)
        name = "images_background" if background else "images_evaluation"
        self.background, self.loader = background, loader or _grey
        characters = filter(
            Path.is_dir, sorted(matching(obtained(self.root, name, download, f"{name}.zip"), "*/*"))
        )
        self._ef_samples = [
            (path, at) for at, each in enumerate(characters) for path in matching(each, "*.png")
        ]


class Places365(Listed):
    """Scenes, unpacked in `root` beside their lists. Those of "test" have None."""

    def __init__(
        self,
        root: Root,
        split: str = "train-standard",
        small: bool = False,
        download: bool = False,
        transform: _Transform = None,
        target_transform: _Transform = None,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        self.split, self.small = (
            one_of("split", split, ("train-standard", "train-challenge", "val", "test")),
            small,
        )
        part, _, variant = split.partition("-")
        size = "256" if small else "large"
        folder = obtained(self.root, f"data_{size}_{variant}" if variant else f"{part}_{size}", download)
        categories = map(str.split, lines(obtained(self.root, "categories_places365.txt")))
        self.class_to_idx = {name: int(label) for name, label in categories}
        self.classes = sorted(self.class_to_idx)
        rows = map(str.split, lines(obtained(self.root, f"places365_{split.replace('-', '_')}.txt")))
        self._ef_samples = [
            (str(folder / name.lstrip("/")), int(label[0]) if label else None) for name, *label in rows
        ]
        self.imgs, self.targets = self._ef_samples, self._labels


class RenderedSST2(Listed):
    """Pictures of sentences, by their sentiment."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        name = "valid" if one_of("split", split, ("train", "val", "test")) == "val" else split
        classes, self._ef_samples = _in_folders(
            obtained(self.root, "rendered-sst2", download, "rendered-sst2.tgz") / name, "*.png"
        )
        self._ef_name(classes)


class StanfordCars(Listed):
    """Cars of 196 models, unpacked in `root/stanford_cars`. It needs SciPy."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        tables = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
        folder = obtained(self.root, "stanford_cars", download)
        rows = matlab(obtained(folder, tables[one_of("split", split, tables)]))["annotations"]
        self._ef_name(matlab(obtained(folder, "devkit/cars_meta.mat"))["class_names"].tolist())
        self._ef_samples = [(folder / f"cars_{split}" / row["fname"], int(row["class"]) - 1) for row in rows]


class SUN397(Listed):
    """Scenes of 397 kinds."""

    def __init__(
        self,
        root: Root,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        folder = obtained(self.root, "SUN397", download, "SUN397.tar.gz")
        names = lines(folder / "ClassName.txt")  # such as /a/abbey
        self._ef_name(each[3:] for each in names)
        self._ef_samples = [
            (path, at) for at, name in enumerate(names) for path in matching(folder / name[1:], "sun_*.jpg")
        ]
