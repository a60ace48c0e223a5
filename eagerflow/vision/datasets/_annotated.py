"""Photographs in files, with masks, boxes, attributes or captions."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET

import numpy as np

import eagerflow as ef
from eagerflow.vision._images import pillow
from eagerflow.vision.datasets._labels import CITYSCAPES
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
from eagerflow.vision.datasets._sources import obtained
from eagerflow.vision.datasets.folder import default_loader
from eagerflow.vision.datasets.vision import VisionDataset, _Transform


class CelebA(Listed):
    """Faces, unpacked in `root/celeba`. A `target_type` is "attr", "identity", "bbox" or "landmarks"."""

    loader = staticmethod(as_it_is)

    def __init__(
        self,
        root: Root,
        split: str = "train",
        target_type: str | list[str] = "attr",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.split, splits = split, ("train", "valid", "test", "all")
        number = splits.index(one_of("split", split.lower(), splits))
        self.target_type = some_of("target_type", target_type, ("attr", "identity", "bbox", "landmarks"))
        if target_transform is not None and not self.target_type:
            raise RuntimeError("CelebA: target_transform is specified but target_type is empty")
        images = obtained(Path(self.root, "celeba"), "img_align_celeba", download)
        parts = map(str.split, lines(obtained(images.parent, "list_eval_partition.txt")))
        self.filename = [name for name, part in parts if number in (int(part), 3)]

        def table(name: str) -> Any:
            rows = dict(each.partition(" ")[::2] for each in lines(obtained(images.parent, name)))
            return ef.from_numpy(np.loadtxt([rows[each] for each in self.filename], np.int64, ndmin=2))

        self.identity, self.bbox = table("identity_CelebA.txt"), table("list_bbox_celeba.txt")
        self.landmarks_align, self.attr = (
            table("list_landmarks_align_celeba.txt"),
            (table("list_attr_celeba.txt") + 1) // 2,
        )
        self.attr_names = lines(images.parent / "list_attr_celeba.txt")[1].split()
        self._ef_samples = [(images / name, row) for row, name in enumerate(self.filename)]

    def _ef_target(self, noted: int) -> Any:
        tables = {
            "attr": self.attr,
            "identity": self.identity[:, 0],
            "bbox": self.bbox,
            "landmarks": self.landmarks_align,
        }
        return together([tables[each][noted] for each in self.target_type])


class _Paired(VisionDataset):
    """`images` has the paths of the images, and `targets` what `_ef_target` reads theirs from."""

    images: list[str]
    targets: list[Any]
    _ef_target: Any

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        sample = default_loader(self.images[index]), self._ef_target(self.targets[index])
        return sample if self.transforms is None else self.transforms(*sample)


class Cityscapes(_Paired):
    """Streets, unpacked in `root`. A `target_type` is "instance", "semantic", "polygon" or "color"."""

    class CityscapesClass(NamedTuple):
        name: str
        id: int
        train_id: int
        category: str
        category_id: int
        has_instances: bool
        ignore_in_eval: bool
        color: tuple[int, int, int]

    classes = list(itertools.starmap(CityscapesClass, CITYSCAPES))  # noqa: RUF012

    def __init__(
        self,
        root: Root,
        split: str = "train",
        mode: str = "fine",
        target_type: str | list[str] = "instance",
        transform: _Transform = None,
        target_transform: _Transform = None,
        transforms: _Transform = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.mode = f"gt{one_of('mode', mode, ('fine', 'coarse')).title()}"
        self.split = one_of("split", split, ("train", "val", "test" if mode == "fine" else "train_extra"))
        endings = {
            "instance": "instanceIds.png",
            "semantic": "labelIds.png",
            "polygon": "polygons.json",
            "color": "color.png",
        }
        self.target_type = some_of("target_type", target_type, endings)
        paths = matching(obtained(self.root, f"leftImg8bit/{split}"), "*/*")
        folder = obtained(self.root, f"{self.mode}/{split}")
        stems = [folder / path.parent.name / path.name.partition("_leftImg8bit")[0] for path in paths]
        self.images = list(map(str, paths))
        self.targets = [
            [f"{stem}_{self.mode}_{endings[each]}" for each in self.target_type] for stem in stems
        ]

    def _ef_target(self, paths: list[str]) -> Any:
        return together(
            [
                json.loads(Path(each).read_bytes()) if each.endswith(".json") else as_it_is(each)
                for each in paths
            ]
        )


class CocoDetection(VisionDataset):
    """The images in `root`, each with its annotations. It needs pycocotools, whose index is `coco`."""

    def __init__(
        self,
        root: Root,
        annFile: str,
        transform: _Transform = None,
        target_transform: _Transform = None,
        transforms: _Transform = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        from pycocotools.coco import COCO  # type: ignore[import-not-found,import-untyped,unused-ignore]

        self.coco = COCO(annFile)
        self.ids = sorted(self.coco.imgs)

    def _load_image(self, id: int) -> Any:
        return default_loader(Path(self.root, self.coco.imgs[id]["file_name"]))

    def _load_target(self, id: int) -> list[Any]:
        return list(self.coco.imgToAnns.get(id, ()))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        sample = self._load_image(self.ids[index]), self._load_target(self.ids[index])
        return sample if self.transforms is None else self.transforms(*sample)


class CocoCaptions(CocoDetection):
    """Like `CocoDetection`, with a list of captions."""

    def _load_target(self, id: int) -> list[Any]:
        return [each["caption"] for each in super()._load_target(id)]


class Flickr30k(Listed):
    """The images in `root`, each with its list of captions."""

    def __init__(
        self,
        root: Root,
        ann_file: str,
        transform: _Transform = None,
        target_transform: _Transform = None,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader = loader
        self.ann_file = os.path.expanduser(ann_file)
        self.annotations: dict[str, list[str]] = {}
        for key, caption in (each.split("\t", 1) for each in lines(Path(self.ann_file))):
            self.annotations.setdefault(key.rpartition("#")[0], []).append(caption)
        self.ids = sorted(self.annotations)
        self._ef_samples = [(os.path.join(self.root, each), self.annotations[each]) for each in self.ids]


class Kitti(_Paired):
    """Streets, each with a dict for every object in it, or outside training None."""

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        transforms: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.train, folder = train, Path(self.root, "Kitti", "raw")
        images = obtained(
            folder, f"{'train' if train else 'test'}ing/image_2", download, "data_object_image_2.zip"
        )
        labels = obtained(folder, "training/label_2", download, "data_object_label_2.zip") if train else None
        self.images = list(map(str, matching(images, "*")))
        self.targets = [labels and str(labels / f"{Path(each).stem}.txt") for each in self.images]

    def _ef_target(self, path: str | None) -> Any:
        def described(kind: str, *fields: str) -> dict[str, Any]:
            truncated, occluded, alpha, *rest = map(float, fields)
            whole = {"type": kind, "truncated": truncated, "occluded": int(occluded), "alpha": alpha}
            return whole | {
                "bbox": rest[:4],
                "dimensions": rest[4:7],
                "location": rest[7:10],
                "rotation_y": rest[10],
            }

        return path and [described(*each.split()) for each in lines(Path(path))]


class OxfordIIITPet(Listed):
    """Cats and dogs. Each of `target_types` is "category", "binary-category" or "segmentation"."""

    def __init__(
        self,
        root: Root,
        split: str = "trainval",
        target_types: str | Sequence[str] = "category",
        transforms: _Transform = None,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        one_of("split", split, ("trainval", "test"))
        self._ef_target_types = some_of(
            "target_types", target_types, ("category", "binary-category", "segmentation")
        )
        folder = Path(self.root, "oxford-iiit-pet")
        images, notes = (
            obtained(folder, each, download, f"{each}.tar.gz") for each in ("images", "annotations")
        )
        rows = [each.split() for each in lines(notes / f"{split}.txt")]
        self._ef_samples = [(images / f"{name}.jpg", int(breed) - 1) for name, breed, *_ in rows]
        self._ef_segs = [notes / "trimaps" / f"{name}.png" for name, *_ in rows]
        self._ef_bin_labels = [int(row[2]) - 1 for row in rows]
        breeds = {int(breed): name.rpartition("_")[0].replace("_", " ").title() for name, breed, *_ in rows}
        self._ef_name(breeds[each] for each in sorted(breeds))
        self.bin_classes, self.bin_class_to_idx = ["Cat", "Dog"], {"Cat": 0, "Dog": 1}

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, breed = self._ef_samples[index]
        labels = {"category": breed, "binary-category": self._ef_bin_labels[index]}
        targets = [
            labels[each] if each in labels else as_it_is(self._ef_segs[index])
            for each in self._ef_target_types
        ]
        sample = self.loader(path), together(targets)
        return sample if self.transforms is None else self.transforms(*sample)


class SBDataset(_Paired):
    """Pascal's images, unpacked in `root`, with "boundaries" or a "segmentation". It needs SciPy."""

    num_classes = 20

    def __init__(
        self,
        root: Root,
        image_set: str = "train",
        mode: str = "boundaries",
        download: bool = False,
        transforms: _Transform = None,
    ) -> None:
        super().__init__(root, transforms, None, None)
        self.image_set = one_of("image_set", image_set, ("train", "val", "train_noval"))
        self.mode = one_of("mode", mode, ("segmentation", "boundaries"))
        names = lines(obtained(self.root, f"{image_set}.txt", download))
        self.images = [os.path.join(self.root, "img", f"{each}.jpg") for each in names]
        self.targets = self.masks = [os.path.join(self.root, "cls", f"{each}.mat") for each in names]

    def _ef_target(self, path: str) -> Any:
        found = matlab(path, squeeze=False)["GTcls"][0][self.mode.title()][0]
        return (
            pillow().fromarray(found)
            if self.mode == "segmentation"
            else np.stack([each[0].toarray() for each in found])
        )


class _VOC(_Paired):
    _ef_places: tuple[str, str]  # of the lists, and of a target

    def __init__(
        self,
        root: Root,
        year: str = "2012",
        image_set: str = "train",
        download: bool = False,
        transform: _Transform = None,
        target_transform: _Transform = None,
        transforms: _Transform = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        days = {
            "2007": "06-Nov",
            "2008": "14-Jul",
            "2009": "11-May",
            "2010": "03-May",
            "2011": "25-May",
            "2012": "11-May",
        }
        self.year = one_of("year", year, days)
        self.image_set = one_of(
            "image_set", image_set, ("train", "trainval", "val", *["test"] * (year == "2007"))
        )
        archive = f"VOC{'test' if image_set == 'test' else 'trainval'}_{days[year]}-{year}.tar"
        base, (lists, target) = f"{'TrainVal/' * (year == '2011')}VOCdevkit/VOC{year}", self._ef_places
        names = lines(obtained(self.root, f"{base}/ImageSets/{lists}/{image_set}.txt", download, archive))
        self.images = [os.path.join(self.root, base, "JPEGImages", f"{each}.jpg") for each in names]
        self.targets = [os.path.join(self.root, base, target.format(each)) for each in names]


class VOCSegmentation(_VOC):
    """Pascal VOC's images, each with a palette image of its pixels' classes."""

    _ef_places, _ef_target = ("Segmentation", "SegmentationClass/{}.png"), staticmethod(as_it_is)
    masks = property(lambda self: self.targets)


class VOCDetection(_VOC):
    """Pascal VOC's images, each with its XML annotation as dicts of strings."""

    _ef_places = "Main", "Annotations/{}.xml"
    annotations = property(lambda self: self.targets)

    def _ef_target(self, path: str) -> Any:
        return self.parse_voc_xml(ET.parse(path).getroot())

    @staticmethod
    def parse_voc_xml(node: ET.Element) -> dict[str, Any]:
        """A tag that repeats gives a list, and so does an annotation's "object" in any case."""
        if len(node) == 0:
            return {node.tag: node.text.strip()} if node.text else {}
        found: dict[str, list[Any]] = {}
        for tag, value in (item for child in node for item in VOCDetection.parse_voc_xml(child).items()):
            found.setdefault(tag, []).append(value)
        fields = {tag: values if len(values) > 1 else values[0] for tag, values in found.items()}
        return {node.tag: fields | ({"object": found.get("object", [])} if node.tag == "annotation" else {})}
