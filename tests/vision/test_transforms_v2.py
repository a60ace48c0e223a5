"""Whole samples: every part must end where the image's pixels do."""

import copy
import pickle

import numpy as np
import pytest
from PIL import Image

import eagerflow as ef
from eagerflow.testing import assert_close
from eagerflow.vision import ops, tv_tensors
from eagerflow.vision import transforms as v1
from eagerflow.vision.transforms import v2
from eagerflow.vision.transforms.v2 import functional as F

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 56, 3), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)


@pytest.fixture(autouse=True)
def seeded():
    ef.manual_seed(0)


def boxes(rows, format="XYXY", **options):
    return tv_tensors.BoundingBoxes(rows, format=format, canvas_size=(40, 56), **options)


def annotated(format):
    mask = ef.zeros(1, 40, 56, dtype=ef.uint8)
    mask[:, 12:24, 16:36] = 1
    return tv_tensors.Image(mask.float()), {
        "masks": tv_tensors.Mask(mask),
        "boxes": F.convert_bounding_box_format(boxes([[16.0, 12, 36, 24]]), new_format=format),
        "points": tv_tensors.KeyPoints([[26.0, 18]], canvas_size=(40, 56)),
        "labels": ef.tensor([7]),
        "name": "cat",
    }


MOVES = [
    v2.Resize((30, 70)), v2.Resize(None, max_size=84), v2.CenterCrop((50, 30)), v2.Pad((1, 2, 3, 4)),
    v2.RandomCrop(44, 1, pad_if_needed=True), v2.RandomResizedCrop(48, (0.6, 1)), v2.RandomHorizontalFlip(1),
    v2.RandomVerticalFlip(1), v2.RandomRotation((25, 35), expand=True), v2.RandomPerspective(0.3, 1),
    v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10), v2.ElasticTransform(20, 3), v2.RandomZoomOut(p=1),
    v2.RandomIoUCrop(0.7, sampler_options=[0.1]), v2.ScaleJitter((60, 60), (0.8, 1.5)),
    v2.RandomShortestSize([50, 60], 80), v2.RandomResize(45, 60),
    v2.Compose([v2.RandomApply([v2.Pad(3)], 1), v2.RandomOrder([v2.Pad(1), v2.Resize(50)])]),
    v2.RandomChoice([v2.Pad(1), v2.Pad(2)]),
]  # fmt: skip


@pytest.mark.parametrize("format", ["XYXY", "CXCYWH"])
@pytest.mark.parametrize("transform", MOVES, ids=lambda each: type(each).__name__)
def test_annotations_follow_the_pixels(transform, format):
    before, _ = sample = annotated(format)
    image, target = pickle.loads(pickle.dumps(transform))(*sample)
    assert image.shape != before.shape or not ef.equal(image, before)
    assert (
        type(image) is tv_tensors.Image
        and target["labels"] is sample[1]["labels"]
        and target["name"] == "cat"
    )
    assert (
        image.shape[1:]
        == target["masks"].shape[1:]
        == target["boxes"].canvas_size
        == target["points"].canvas_size
    )
    assert target["masks"].unique().tolist() == [0, 1] and target["boxes"].format.value == format
    corners = F.convert_bounding_box_format(target["boxes"], new_format="XYXY")
    for painted in (image > 0.5, target["masks"]):
        assert (ops.masks_to_boxes(painted) + ef.tensor([0, 0, 1, 1]) - corners).abs().max() < 1.6
    assert (target["masks"][0].nonzero().float().mean(0).flip(0) - target["points"]).abs().max() < 2


RECOLOURINGS = [
    v2.ColorJitter(0.5, 0.5, 0.5), v2.RandomPhotometricDistort(hue=(0, 0), p=1),
    v2.RandomChannelPermutation(),
    v2.Grayscale(3), v2.RandomGrayscale(1), v2.RandomInvert(1), v2.RandomPosterize(3, 1), v2.JPEG((20, 40)),
    v2.RandomAdjustSharpness(2, 1), v2.RandomEqualize(1), v2.GaussianBlur(5), v2.RandomSolarize(99, 1),
    v2.RandomErasing(1, value=(1, 2, 3)), v2.Compose([v2.ColorJitter((0.4, 0.5)), v2.RandomAutocontrast(1)]),
]  # fmt: skip


@pytest.mark.parametrize("transform", RECOLOURINGS, ids=lambda each: type(each).__name__)
def test_colours_change_as_in_pillow_and_leave_annotations(transform):
    mask, video = tv_tensors.Mask(PICTURE), tv_tensors.Video(F.pil_to_tensor(PICTURE).expand(2, -1, -1, -1))
    picture, image, frames, same = transform(PICTURE, F.to_image(PIXELS), video, mask)
    assert same is mask and type(frames) is tv_tensors.Video and not ef.equal(image, mask)
    assert (F.pil_to_tensor(picture).float() - image).abs().mean() < 3
    assert (frames.int() - image).abs().max() <= 1


@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"])
def test_policies_treat_pictures_and_tensors_alike(name):
    changed = 0
    for seed in range(25):
        results = []
        for module, image in [(v1, PICTURE), (v2, F.to_image(PICTURE))]:
            ef.manual_seed(seed)
            results.append(F.to_image(getattr(module, name)(interpolation="nearest")(image)).float())
        assert (results[0] - results[1]).abs().median() <= 2
        changed += not ef.equal(results[0], F.pil_to_tensor(PICTURE).float())
    assert changed > 12
    with pytest.raises(TypeError, match="masks"):
        getattr(v2, name)()(*annotated("XYXY"))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_bytes_are_resized_as_by_pillow(mode):
    for size in [(17, 31), (90, 60)]:
        off = F.resize(F.pil_to_tensor(PICTURE), size, mode).int() - F.pil_to_tensor(
            F.resize(PICTURE, size, mode)
        )
        assert off.abs().max() <= 2 and off.count_nonzero() < off.numel() / 15


def test_blur_gamma_and_perspective_follow_their_formulas():
    dot, bell = (
        ef.nn.functional.pad(ef.ones(1, 1, 1), (3, 3, 3, 3)),
        (-(ef.arange(-1.0, 2) ** 2) / 8).softmax(0),
    )
    assert_close(F.gaussian_blur(dot, [3, 1], 2.0)[0, 3, 2:5], bell)
    assert F.adjust_gamma(ef.tensor([[[0, 64, 255]]]).byte(), 0.5).tolist() == [[[0, 128, 255]]]
    quad, moved = [[0, 0], [50, 0], [50, 30], [0, 30]], [[3, 2], [40, 5], [38, 27], [1, 25]]
    assert F.perspective(tv_tensors.KeyPoints(quad, canvas_size=(40, 56)), quad, moved).tolist() == moved
    assert [each.flatten().tolist() for each in F.five_crop(ef.arange(9).view(3, 3), 1)] == [
        [0],
        [2],
        [6],
        [8],
        [4],
    ]


def test_only_the_first_plain_tensor_is_an_image():
    image, label = ef.arange(4.0).view(1, 2, 2), ef.arange(2)
    flipped, same = v2.RandomHorizontalFlip(1)(image, label)
    assert type(flipped) is ef.Tensor and ef.equal(flipped, image.flip(-1)) and same is label
    assert v2.RandomHorizontalFlip(1)([image, PICTURE])[0] is image
    with pytest.raises(ValueError, match="one HxW size"):
        v2.RandomCrop(1)(PICTURE, tv_tensors.Mask(image))


def test_conversions_and_fills_go_by_kind():
    mask = tv_tensors.Mask(ef.ones(40, 56).byte())
    pipeline = [v2.Pad(1, {Image.Image: 255, "others": 9}), v2.ToImage(), v2.ToDtype(ef.float32, scale=True)]
    image, mask = v2.Compose([*pipeline, v2.Normalize([0.5], [0.25])])(PICTURE, mask)
    assert (image[0, 0, 0].item(), mask[0, 0].item(), mask.dtype) == (2, 9, ef.uint8)
    assert_close(image[:, 1:-1, 1:-1], v1.ToTensor()(PICTURE) * 4 - 2)
    by_kind = v2.ToDtype({tv_tensors.Mask: ef.int64, "others": None}, True)(image, mask)
    assert by_kind[0] is image and by_kind[1].dtype is ef.int64 and by_kind[1].max() == 9
    assert {type(each) for each in v2.ToPureTensor()(image, mask)} == {ef.Tensor}


def test_boxes_are_clamped_and_sifted_with_their_labels():
    rows = [[1, 1, 9, 9], [30, 30, 35, 35], [15, 2, 25, 8]]
    target = {"boxes": boxes(rows), "Labels": ef.arange(3), "masks": tv_tensors.Mask(ef.zeros(3, 40, 56))}
    target["boxes"] = F.crop(target["boxes"], 0, 0, 20, 20)
    _, kept = v2.SanitizeBoundingBoxes()(PICTURE, target)
    assert kept["boxes"].tolist() == [rows[0], [15, 2, 20, 8]] and kept["boxes"].canvas_size == (20, 20)
    assert kept["Labels"].tolist() == [0, 2] and len(kept["masks"]) == 2
    assert F.crop(v2.SetClampingMode(None)(boxes(rows)), 0, 0, 20, 20).tolist() == rows
    with pytest.raises(NotImplementedError, match="rotated"):
        F.clamp_bounding_boxes(boxes([[9.0, 9, 4, 4, 30]], "CXCYWHR"), clamping_mode="hard")


@pytest.mark.parametrize("mix", [v2.MixUp, v2.CutMix])
def test_mixed_labels_tell_the_share_of_each_image(mix):
    images, labels = mix(num_classes=3)(ef.eye(3)[..., None, None].repeat(1, 1, 9, 9), ef.arange(3))
    assert_close(images.mean((2, 3)), labels)
    assert 0 < labels[1, 0] < 1


def test_a_kind_survives_only_copies_and_moves():
    x = boxes([[1.0, 2, 3, 4]], "xywh")
    for kept in (x.clone(), x.to(ef.float64), x.detach(), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (type(kept), kept.format, kept.canvas_size) == (type(x), x.format, (40, 56))
    assert {type(each) for each in (x + 1, x[0], x.sum(), ef.cat([x, x]), tv_tensors.Mask(x) * x)} == {
        ef.Tensor
    }
    with tv_tensors.set_return_type("TVTensor"):
        assert (x + 1).format is x.format
    assert type(x + 1) is ef.Tensor and "canvas_size=(40, 56)" in repr(x)


def test_own_kinds_and_transforms():
    class Depth(tv_tensors.TVTensor):
        pass

    class Shift(v2.Transform):
        def make_params(self, flat_inputs):
            return {"by": len(flat_inputs)}

        def transform(self, inpt, params):
            return inpt + params["by"]

    depth = ef.ones(2, 2).as_subclass(Depth)
    assert v2.Resize(4)(depth) is depth
    F.register_kernel("resize", Depth)(lambda inpt, size, *others, **named: size)
    assert v2.Resize(4)(depth) == 4
    assert [each.sum().item() for each in Shift()(depth, ef.zeros(1))] == [12, 2]


def test_the_first_version_keeps_the_names_of_its_arguments():
    v1, image = ef.vision.transforms, ef.ones(1, 1, 1)
    assert v1.Normalize([0.5], [0.25])(tensor=image).item() == 2
    assert v1.ConvertImageDtype(ef.uint8)(image=image).item() == 255


@pytest.mark.parametrize("dtype", [ef.uint8, ef.float32])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_resized_crop_is_a_crop_resized(dtype, mode):
    image = ef.randint(256, (3, 50, 70), generator=ef.Generator().manual_seed(0)).to(dtype)
    for window in [(0, 0, 50, 70), (3, 9, 20, 61), (49, 1, 1, 33), (7, 7, 24, 33), (-2, 60, 30, 30)]:
        expected = F.resize(F.crop(image, *window), (24, 33), mode)
        assert (F.resized_crop(image, *window, (24, 33), mode).float() - expected).abs().max() < 1e-3


def test_kernels_take_plain_tensors_in_torchvisions_order():
    boxes, points = ef.tensor([[[1.0, 2, 5, 6]]]), ef.tensor([[1.0, 2]])
    assert F.horizontal_flip_bounding_boxes(boxes, "XYXY", (8, 10)).tolist() == [[[5, 2, 9, 6]]]
    resized, canvas = F.resize_keypoints(points, [16, 30], (8, 10))
    assert (resized.tolist(), canvas) == ([[3, 4]], (16, 30))
    assert F.affine_mask(ef.ones(1, 3, dtype=ef.int64), 0, [1, 0], 1, [0, 0], 7).tolist() == [[7, 1, 1]]


@pytest.mark.parametrize(
    "move",
    [
        lambda x: F.crop(x, 20, 30, 40, 45),
        lambda x: F.resize(x, (60, 150)),
        lambda x: F.rotate(x, 30),
        F.horizontal_flip,
    ],
)
@pytest.mark.parametrize("box", [[45.0, 42, 50, 16, 30], [35.0, 50, 12, 44, -20], [60.0, 40, 50, 20, 0]])
def test_a_rotated_box_fits_its_moved_pixels(move, box):
    def scaled_into(frame, size):
        """The pixels' centres, in coordinates in which the box runs from -1 to 1."""
        ys, xs = ef.meshgrid(*(ef.arange(side) + 0.5 for side in size), indexing="ij")
        x, y, angle = xs - frame[0], ys - frame[1], frame[4].deg2rad()
        along, across = x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()
        return ef.stack([along, across], -1) / frame[2:4] * 2

    boxes = tv_tensors.BoundingBoxes([box], format="CXCYWHR", canvas_size=(90, 100))
    mask = move(tv_tensors.Mask((scaled_into(boxes[0], (90, 100)).abs() <= 1).all(-1).byte()))
    covered = scaled_into(move(boxes)[0], mask.shape)[mask.bool()]
    assert (ef.cat([covered.amax(0), -covered.amin(0)]) - 1).abs().max() < 0.13
