"""Pairs of images, with the optical flow or the disparity between them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eagerflow.utils.data import ConcatDataset
from eagerflow.vision.datasets._listed import (
    Loader,
    Root,
    as_it_is,
    lines,
    matching,
    one_of,
)
from eagerflow.vision.datasets._sources import obtained
from eagerflow.vision.datasets.folder import default_loader
from eagerflow.vision.datasets.idx import DataError
from eagerflow.vision.datasets.vision import VisionDataset, _Transform
from eagerflow.vision.io import decode_image

_PASSES = {"clean": ["clean"], "final": ["final"], "both": ["clean", "final"]}


def _pfm(path: Path) -> Any:
    """A portable float map, as (channels, height, width). Its rows go upwards."""
    kind, size, scale, data = path.read_bytes().split(b"\n", 3)
    if kind.strip() not in (b"PF", b"Pf"):
        raise DataError(f"{path} is no PFM file")
    width, height = map(int, size.split())
    values = np.frombuffer(data, "<f4" if float(scale) < 0 else ">f4").reshape(height, width, -1)
    return values[::-1].transpose(2, 0, 1).astype(np.float32)


def _flo(path: Path) -> tuple[Any, None]:
    data = path.read_bytes()
    if data[:4] != b"PIEH":
        raise DataError(f"{path} is no .flo file")
    width, height = np.frombuffer(data, "<i4", 2, 4)
    return np.frombuffer(data, "<f4", offset=12).reshape(height, width, 2).transpose(2, 0, 1).copy(), None


def _flow_in_png(path: Path) -> tuple[Any, Any]:
    levels = decode_image(str(path)).numpy().astype(np.float32)
    return (levels[:2] - 2**15) / 64, levels[2] != 0


def _levels(path: Path, dtype: Any = np.float32) -> Any:
    return np.asarray(as_it_is(path), dtype)


def _rows(folder: Path, *patterns: str | None) -> list[Any]:
    """A row for each match of the first pattern, with the match of each other in the same place."""
    columns = [matching(folder, each) if each else None for each in patterns]
    counts = {each: len(column or ()) for each, column in zip(patterns, columns) if each}
    if not all(counts.values()):
        raise FileNotFoundError(f"{folder} has no {min(counts, key=counts.__getitem__)}")
    if len(set(counts.values())) > 1:
        raise ValueError(f"{folder} should have as many of each, but has {counts}")
    return list(zip(*(each or itertools.repeat(None) for each in columns)))


def _steps(frames: list[Path], flows: Sequence[Path] | None) -> list[Any]:
    """Each frame with the next, and the flow that has the first one's place."""
    if flows is not None and len(flows) < len(frames) - 1:
        raise DataError(f"{frames[0].parent} has {len(frames)} frames, but only {len(flows)} flows")
    return list(zip(frames, frames[1:], flows or itertools.repeat(None)))


class _Pairs(VisionDataset):
    _ef_rows: list[Any]
    _ef_has_mask = False
    _ef_read: Any

    def __len__(self) -> int:
        return len(self._ef_rows)

    def __rmul__(self, times: int) -> ConcatDataset[Any]:
        return ConcatDataset([self] * times)

    def _ef_field(self, path: Path | None) -> tuple[Any, Any]:
        return (None, None) if path is None else self._ef_read(path)

    def _ef_sample(self, first: Any, second: Any, field: Any, mask: Any) -> tuple[Any, ...]:
        return (
            (first, second, field, mask) if self._ef_has_mask or mask is not None else (first, second, field)
        )


class _Flow(_Pairs):
    """A sample is two images, the flow (2, H, W), and perhaps a mask. `transforms` maps all four."""

    loader: Loader = staticmethod(default_loader)

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        first, second, flow = self._ef_rows[index]
        sample = self.loader(str(first)), self.loader(str(second)), *self._ef_field(flow)
        return self._ef_sample(*(sample if self.transforms is None else self.transforms(*sample)))


class Sintel(_Flow):
    """The optical flow of an animated film, in `root/Sintel`."""

    _ef_read = staticmethod(_flo)

    def __init__(
        self,
        root: Root,
        split: str = "train",
        pass_name: str = "clean",
        transforms: _Transform = None,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, transforms, None, None)
        self.loader = loader
        trains = one_of("split", split, ("train", "test")) == "train"
        folder, self._ef_rows = obtained(self.root, "Sintel/training" if trains else "Sintel/test"), []
        for name in _PASSES[one_of("pass_name", pass_name, _PASSES)]:
            for scene in matching(obtained(folder, name), "*"):
                flows = matching(folder / "flow" / scene.name, "*.flo") if trains else None
                self._ef_rows += _steps(matching(scene, "*.png"), flows)


class KittiFlow(_Flow):
    """The optical flow of streets, in `root/KittiFlow`."""

    _ef_read, _ef_has_mask = staticmethod(_flow_in_png), True

    def __init__(
        self, root: Root, split: str = "train", transforms: _Transform = None, loader: Loader = default_loader
    ) -> None:
        super().__init__(root, transforms, None, None)
        self.loader = loader
        flows = "flow_occ/*_10.png" if one_of("split", split, ("train", "test")) == "train" else None
        self._ef_rows = _rows(
            Path(self.root, "KittiFlow", f"{split}ing"), "image_2/*_10.png", "image_2/*_11.png", flows
        )


class FlyingChairs(_Flow):
    """The optical flow of rendered chairs, in `root/FlyingChairs`."""

    _ef_read = staticmethod(_flo)

    def __init__(self, root: Root, split: str = "train", transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        wanted = "1" if one_of("split", split, ("train", "val")) == "train" else "2"
        rows = _rows(folder := Path(self.root, "FlyingChairs"), "data/*1.ppm", "data/*2.ppm", "data/*.flo")
        parts = lines(obtained(folder, "FlyingChairs_train_val.txt"))
        self._ef_rows = [row for at, row in enumerate(rows) if parts[at] == wanted]


class FlyingThings3D(_Flow):
    """The optical flow of rendered things, forwards and backwards in time, in `root/FlyingThings3D`."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        pass_name: str = "clean",
        camera: str = "left",
        transforms: _Transform = None,
        loader: Loader = default_loader,
    ) -> None:
        super().__init__(root, transforms, None, None)
        self.loader = loader
        part, folder = one_of("split", split, ("train", "test")).upper(), Path(self.root, "FlyingThings3D")
        cameras = (
            ["left", "right"] if one_of("camera", camera, ("left", "right", "both")) == "both" else [camera]
        )
        self._ef_rows = []
        for name, side, time in itertools.product(
            _PASSES[one_of("pass_name", pass_name, _PASSES)], cameras, ("future", "past")
        ):
            for scene, flows in _rows(folder, f"frames_{name}pass/{part}/*/*", f"optical_flow/{part}/*/*"):
                frames, fields = (
                    matching(scene / side, "*.png"),
                    matching(flows / f"into_{time}" / side, "*.pfm"),
                )
                self._ef_rows += (
                    _steps(frames, fields) if time == "future" else _steps(frames[::-1], fields[::-1])[::-1]
                )

    def _ef_read(self, path: Path) -> tuple[Any, None]:
        return _pfm(path)[:2], None


class HD1K(_Flow):
    """The optical flow of drives, in `root/hd1k`."""

    _ef_read, _ef_has_mask = staticmethod(_flow_in_png), True

    def __init__(
        self, root: Root, split: str = "train", transforms: _Transform = None, loader: Loader = default_loader
    ) -> None:
        super().__init__(root, transforms, None, None)
        self.loader = loader
        folder = Path(self.root, "hd1k")
        if one_of("split", split, ("train", "test")) == "test":
            self._ef_rows = _rows(folder / "hd1k_challenge/image_2", "*10.png", "*11.png", None)
        else:
            rows = _rows(folder, "hd1k_input/image_2/*_*.png", "hd1k_flow_gt/flow_occ/*_*.png")
            self._ef_rows = [
                (first, second, flow)
                for (first, flow), (second, _) in itertools.pairwise(rows)
                if first.name[:6] == second.name[:6]  # the number of the drive
            ]


class _Stereo(_Pairs):
    """A sample is the left and right images, the left disparity (1, H, W), and perhaps a mask.

    `transforms` maps three pairs: the images, the disparities and the masks.
    """

    def _ef_read(self, path: Path) -> tuple[Any, Any]:
        return np.abs(_pfm(path)[:1]), None

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        row = self._ef_rows[index]
        pairs = tuple(map(default_loader, row[:2])), *zip(*map(self._ef_field, row[2:]))
        images, disparities, masks = pairs if self.transforms is None else self.transforms(*pairs)
        return self._ef_sample(images[0], images[1], disparities[0], masks[0])


class _StereoInPng(_Stereo):
    _ef_has_mask, _ef_unit, _ef_dtype = True, 256, "float64"

    def _ef_read(self, path: Path) -> tuple[Any, Any]:
        return _levels(path, self._ef_dtype)[None] / self._ef_unit, None


class CarlaStereo(_Stereo):
    """Simulated streets, in `root/carla-highres`."""

    def __init__(self, root: Root, transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        folder = Path(self.root, "carla-highres", "trainingF")
        self._ef_rows = _rows(folder, "*/im0.png", "*/im1.png", "*/disp0GT.pfm", "*/disp1GT.pfm")


class CREStereo(_StereoInPng):
    """Rendered things, in `root/CREStereo`."""

    _ef_unit, _ef_dtype = 32, "float32"

    def __init__(self, root: Root, transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        patterns = "*_left.jpg", "*_right.jpg", "*_left.disp.png", "*_right.disp.png"
        folders = (Path(self.root, "CREStereo", each) for each in ("shapenet", "reflective", "tree", "hole"))
        self._ef_rows = [row for each in folders for row in _rows(each, *patterns)]


class ETH3DStereo(_Stereo):
    """Rooms and outdoor scenes, in `root/ETH3D`."""

    _ef_has_mask = True

    def __init__(self, root: Root, split: str = "train", transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        trains = one_of("split", split, ("train", "test")) == "train"
        images, truth = (
            ("two_view_training", "two_view_training_gt/*/disp0GT.pfm") if trains else ("two_view_test", None)
        )
        self._ef_rows = _rows(
            Path(self.root, "ETH3D"), f"{images}/*/im0.png", f"{images}/*/im1.png", truth, None
        )

    def _ef_read(self, path: Path) -> tuple[Any, Any]:
        return super()._ef_read(path)[0], _levels(path.with_name("mask0nocc.png")) != 0


class FallingThingsStereo(_Stereo):
    """Rendered household things, in `root/FallingThings`. `variant` is "single", "mixed" or "both"."""

    def __init__(self, root: Root, variant: str = "single", transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        one_of("variant", variant, ("single", "mixed", "both"))
        scenes = [each for each in ("single/*/*", "mixed/*") if variant in ("both", each.partition("/")[0])]
        endings, folder = (
            ("left.jpg", "right.jpg", "left.depth.png", "right.depth.png"),
            Path(self.root, "FallingThings"),
        )
        self._ef_rows = [
            row for each in scenes for row in _rows(folder, *(f"{each}/*.{end}" for end in endings))
        ]

    def _ef_read(self, path: Path) -> tuple[Any, Any]:
        camera = json.loads(path.with_name("_camera_settings.json").read_bytes())["camera_settings"][0]
        # The cameras are 6 cm apart, and depth is in hundredths of a centimetre.
        return 6 * camera["intrinsic_settings"]["fx"] * 100 / _levels(path)[None], None


class InStereo2k(_StereoInPng):
    """Rooms, in `root/InStereo2k`."""

    _ef_has_mask, _ef_unit, _ef_dtype = False, 1024, "float32"

    def __init__(self, root: Root, split: str = "train", transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        folder = Path(self.root, "InStereo2k", one_of("split", split, ("train", "test")))
        self._ef_rows = _rows(folder, "*/left.png", "*/right.png", "*/left_disp.png", "*/right_disp.png")


class Kitti2012Stereo(_StereoInPng):
    """Streets, in `root/Kitti2012`."""

    _ef_layout: tuple[Any, ...] = (
        "Kitti2012",
        "colored_0/*_10.png",
        "colored_1/*_10.png",
        "disp_noc/*.png",
        None,
    )

    def __init__(self, root: Root, split: str = "train", transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        name, left, right, *truth = self._ef_layout
        truth = truth if one_of("split", split, ("train", "test")) == "train" else [None, None]
        self._ef_rows = _rows(Path(self.root, name, f"{split}ing"), left, right, *truth)


class Kitti2015Stereo(Kitti2012Stereo):
    """Streets, in `root/Kitti2015`. Of each scene it has the frame whose disparity is known."""

    _ef_layout = "Kitti2015", "image_2/*_10.png", "image_3/*_10.png", "disp_occ_0/*.png", "disp_occ_1/*.png"


class SceneFlowStereo(_Stereo):
    """Rendered scenes, in `root/SceneFlow`. `variant` is "FlyingThings3D", "Driving" or "Monkaa"."""

    def __init__(
        self,
        root: Root,
        variant: str = "FlyingThings3D",
        pass_name: str = "clean",
        transforms: _Transform = None,
    ) -> None:
        super().__init__(root, transforms, None, None)
        folder = Path(
            self.root, "SceneFlow", one_of("variant", variant, ("FlyingThings3D", "Driving", "Monkaa"))
        )
        sides = [f"{'*' if variant == 'Monkaa' else '*/*/*'}/{side}" for side in ("left", "right")]
        truth, self._ef_rows = [f"disparity/{each}/*.pfm" for each in sides], []
        for name in _PASSES[one_of("pass_name", pass_name, _PASSES)]:
            self._ef_rows += _rows(folder, *(f"frames_{name}pass/{each}/*.png" for each in sides), *truth)


class SintelStereo(_Stereo):
    """An animated film, in `root/Sintel`."""

    _ef_has_mask = True

    def __init__(self, root: Root, pass_name: str = "final", transforms: _Transform = None) -> None:
        super().__init__(root, transforms, None, None)
        folder, self._ef_rows = Path(self.root, "Sintel", "training"), []
        for name in reversed(_PASSES[one_of("pass_name", pass_name, _PASSES)]):
            self._ef_rows += _rows(
                folder, f"{name}_left/*/*.png", f"{name}_right/*/*.png", "disparities/*/*.png", None
            )

    def _ef_read(self, path: Path) -> tuple[Any, Any]:
        red, green, blue = _levels(path).transpose(2, 0, 1)[:, None]
        hidden = (
            _levels(path.parents[2] / each / path.parent.name / path.name)
            for each in ("occlusions", "outofframe")
        )
        return red * 4 + green / 2**6 + blue / 2**14, sum(hidden) == 0
