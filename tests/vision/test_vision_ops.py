"""Boxes are checked by counting pixels, and the layers against the simpler ones that they generalise."""

import math

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F
from eagerflow.testing import assert_close
from eagerflow.vision import ops
from eagerflow.vision.ops.feature_pyramid_network import LastLevelMaxPool


@pytest.fixture(autouse=True)
def seeded():
    ef.manual_seed(0)


def random_boxes(count):
    start = ef.randint(0, 12, (count, 2))
    return ef.cat([start, start + ef.randint(1, 12, (count, 2))], 1)


def painted(boxes):
    masks = ef.zeros(len(boxes), 24, 24, dtype=ef.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes.tolist()):
        mask[top:bottom, left:right] = True
    return masks


@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
def test_areas_and_overlaps_count_pixels(format):
    boxes = random_boxes(20)
    masks, written = painted(boxes), ops.box_convert(boxes, "xyxy", format)
    assert ops.box_convert(written, format, "xyxy").tolist() == boxes.tolist()
    assert ops.box_area(written, format).tolist() == masks.sum((1, 2)).tolist()
    expected = (masks[:, None] & masks[:7]).sum((2, 3)) / (masks[:, None] | masks[:7]).sum((2, 3))
    assert_close(ops.box_iou(written, written[:7], format), expected)


def test_masks_give_their_boxes():
    boxes = ef.cat([random_boxes(9), ef.zeros(1, 4, dtype=ef.int64)])
    assert (
        ops.masks_to_boxes(painted(boxes)).tolist() == (boxes - ef.tensor([0, 0, 1, 1])).clamp(min=0).tolist()
    )


def test_narrow_dtypes_do_not_overflow():
    for dtype in (ef.int16, ef.float16):
        assert ops.box_area(ef.tensor([[0, 0, 400, 500]], dtype=dtype)).tolist() == [200_000]


def test_penalties_and_their_losses():
    a, b = ef.tensor([[0.0, 0, 2, 2]]), ef.tensor([[1.0, 1, 5, 3]])
    overlap, mismatch = 1 / 11, (2 / math.pi * (math.atan(2) - math.atan(1))) ** 2
    distance = overlap - 5 / 34
    expected = {"generalized": overlap - 4 / 15, "distance": distance}
    for name, value in (expected | {"complete": distance - mismatch**2 / (1 - overlap + mismatch)}).items():
        assert getattr(ops, f"{name}_box_iou")(a, b).item() == pytest.approx(value, abs=1e-6)
        assert getattr(ops, f"{name}_box_iou_loss")(a, b, "mean").item() == pytest.approx(1 - value, abs=1e-6)
    loss = ops.sigmoid_focal_loss(ef.tensor([0.0, math.log(3)]), ef.tensor([1.0, 0]))
    assert loss.tolist() == pytest.approx([math.log(2) / 16, 0.75 * math.log(4) * 9 / 16])


@pytest.mark.parametrize("format", ["xywhr", "cxcywhr", "xyxyxyxy"])
def test_rotated_squares_share_an_octagon(format):
    squares = ef.tensor([[5.0, 7, 2, 2, 10], [5, 7, 2, 2, 55], [9, 7, 2, 2, 0], [5, 7, 1, 1, -30]])
    written = ops.box_convert(squares, "cxcywhr", format)
    assert_close(ops.box_convert(written, format, "cxcywhr"), squares, atol=1e-4, rtol=0)
    assert ops.box_iou(written[:1], written, format)[0].tolist() == pytest.approx(
        [1, 0.5**0.5, 0, 0.25], abs=1e-5
    )
    corners = ops.box_convert(ef.tensor([0.0, 0, 2, 1, 90]), "xywhr", "xyxyxyxy")
    assert corners.tolist() == pytest.approx([0, 0, 0, -2, 1, -2, 1, 0], abs=1e-6)


@pytest.mark.parametrize("categories", [1, 3])
def test_suppression_is_greedy(categories):
    boxes, scores, labels = random_boxes(80).float(), ef.rand(80), ef.arange(80) % categories
    rivals, expected = ((ops.box_iou(boxes, boxes) > 0.25) & (labels[:, None] == labels)).tolist(), []
    for index in scores.argsort(descending=True).tolist():
        expected += [] if any(rivals[index][other] for other in expected) else [index]
    kept = ops.nms(boxes, scores, 0.25) if categories == 1 else ops.batched_nms(boxes, scores, labels, 0.25)
    assert kept.tolist() == expected and 5 < len(expected) < 70
    assert ops.nms(boxes[:0], scores[:0], 0.5).tolist() == []
    with pytest.raises(RuntimeError, match=r"\(N, 4\)"):
        ops.nms(boxes, scores[:5], 0.5)


def test_clipping_and_dropping():
    boxes = ops.clip_boxes_to_image(ef.tensor([[-2, 1, 9, 9], [3, 3, 9, 9]]), (4, 6))
    assert boxes.tolist() == [[0, 1, 6, 4], [3, 3, 6, 4]] and ops.remove_small_boxes(boxes, 2).tolist() == [0]


def test_frozen_batch_norm_loads_a_trained_one():
    trained, frozen, x = nn.BatchNorm2d(3), ops.FrozenBatchNorm2d(3), ef.randn(4, 3, 2, 2)
    nn.init.normal_(trained.weight)
    trained(x * 3 + 1)
    frozen.load_state_dict(trained.state_dict())
    assert_close(frozen(x), trained.eval()(x))
    assert not list(frozen.parameters())
    assert ops.Conv3dNormActivation(2, 4, dilation=2)(ef.ones(2, 2, 3, 3, 3)).shape == (2, 4, 3, 3, 3)


def test_an_aligned_region_is_pooled_or_interpolated():
    x = ef.randn(2, 3, 8, 10, requires_grad=True)
    pooled, expected = (
        ops.roi_align(x, ef.tensor([[1.0, 4, 0, 16, 8]]), (2, 3), 0.5, aligned=True),
        F.avg_pool2d(x[1:, :, :4, 2:8], 2),
    )
    assert_close(pooled, expected)
    assert_close(*(ef.autograd.grad(each.square().sum(), x) for each in (pooled, expected)))
    whole = ops.RoIAlign(13, 1, 1, True)(x, [ef.tensor([[0.0, 0, 10, 8]])] * 2)
    assert_close(whole, F.interpolate(x, 13, mode="bilinear"))
    assert not ops.roi_align(x, ef.tensor([[0.0, 50, 50, 60, 60]]), 2).any()
    assert ops.roi_align(x, ef.empty(0, 5), 2).shape == (0, 3, 2, 2)


def test_a_uniform_offset_shifts_the_image():
    layer, x = ops.DeformConv2d(4, 6, (3, 2), stride=(1, 2), dilation=(2, 1), groups=2), ef.randn(2, 4, 7, 8)
    offset = ef.tensor([1, 0.25]).repeat(12).view(1, 24, 1, 1).expand(2, 24, 3, 4)
    shifted = F.pad(x, (0, 0, -1, 1)).lerp(F.pad(x, (-1, 1, -1, 1)), 0.25)
    expected = F.conv2d(shifted / 2, layer.weight, layer.bias, (1, 2), 0, (2, 1), 2)
    assert_close(layer(x, offset, ef.full((2, 12, 3, 4), 0.5)), expected)
    with pytest.raises(RuntimeError, match="offset"):
        layer(x, offset[:, :5])


def test_the_threshold_is_not_rounded_to_float32():
    boxes, scores = ef.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]]), ef.tensor([2.0, 1])
    assert [len(ops.nms(boxes, scores, each)) for each in (0.3, ef.tensor(0.3).item())] == [1, 2]


def test_regions_of_half_precision_keep_their_places():
    x, boxes = ef.randn(1, 2, 3, 600).bfloat16(), [ef.tensor([[513.0, 1, 513, 1]])]
    assert ops.RoIPool(1, 1.0)(x, boxes).equal(x[:, :, 1:2, 513:514])


@pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool])
def test_regions_are_checked_and_may_be_vast(pool):
    x = ef.ones(1, 4, 5, 5)
    for far in (1e9, 1e30, math.inf, math.nan):
        assert pool(x, ef.tensor([[0, -far, -far, far, far]]), 2).isfinite().all()
    assert pool(x, [ef.empty(0, 4)], 2).shape[::2] == (0, 2)
    for boxes, size in [(ef.ones(1, 5), 2), (ef.zeros(1, 4), 2), ([], 2), (ef.zeros(1, 5), 0)]:
        with pytest.raises(ValueError, match=pool.__name__):
            pool(x, boxes, size)


def test_a_pyramid_adds_coarse_maps_to_fine_ones():
    network = ops.FeaturePyramidNetwork([2, 3], 4, LastLevelMaxPool())
    fine, coarse = ef.randn(1, 2, 8, 8), ef.randn(1, 3, 4, 4)
    found, (near, far) = network({"a": fine, "b": coarse}), network.inner_blocks
    assert_close(found["a"], network.layer_blocks[0](near(fine) + F.interpolate(far(coarse), 8)))
    assert_close(found["pool"], found["b"][..., ::2, ::2])
    older = {key.replace(".0.w", ".w"): value * 2 for key, value in network.state_dict().items()}
    network.load_state_dict(older)
    assert far[0].weight.equal(older["inner_blocks.1.weight"])


def test_each_box_reads_the_level_of_its_size():
    maps = {str(level): ef.full((1, 1, 512 >> level, 512 >> level), float(level)) for level in (2, 3, 4, 5)}
    boxes = ef.tensor([[0.0, 0, side, side] for side in (224, 5, 500, 223, 448, 0)])
    pooled = ops.MultiScaleRoIAlign(list(maps), 1, 2)(maps, [boxes], [(512, 512)])
    assert pooled.flatten().tolist() == [4, 2, 5, 3, 5, 2]


@pytest.mark.parametrize(("layer", "rank"), [(ops.DropBlock2d, 2), (ops.DropBlock3d, 3)])
def test_whole_blocks_are_dropped(layer, rank):
    x, grow = ef.ones(8, 8, *[12] * rank), getattr(F, f"max_pool{rank}d")
    y = layer(0.2, 3)(x)
    dropped = (y == 0).float()
    centres = -grow(-dropped, 3, 1)
    assert grow(F.pad(centres, [2, 2] * rank), 3, 1).equal(dropped) and 0.15 < dropped.mean() < 0.22
    assert y.mean().item() == pytest.approx(1, abs=1e-4) and layer(0.2, 3).eval()(x) is x
    with pytest.raises(ValueError, match="odd"):
        layer(0.2, 4)(x)


def test_traces_follow_other_boxes():
    def head(x, boxes, scores):
        return ops.roi_align(x, [boxes[ops.nms(boxes, scores, 0.25)]], 2)

    first, second = ((ef.randn(1, 2, 9, 9), random_boxes(count).float(), ef.rand(count)) for count in (5, 30))
    for traced in (ef.fx.symbolic_trace(head), ef.jit.trace(head, first)):
        assert "nms" in traced.code
        assert_close(traced(*second), head(*second))
