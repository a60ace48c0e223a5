"""Boxes, masks, key points and flow, pixel by pixel."""

import pytest

import eagerflow as ef
from eagerflow.vision import utils

GREY = ef.full((3, 30, 40), 100, dtype=ef.uint8)


@pytest.mark.parametrize("scale", [1, 255])
def test_a_box_is_an_outline_with_a_label(scale):
    image, box = GREY if scale == 1 else GREY / 255, ef.tensor([[2, 3, 35, 25]])
    expected = image.clone()
    expected[:, 3:26, 2:36] = ef.tensor([255, 0, 0]).view(3, 1, 1) / scale
    expected[:, 5:24, 4:34] = image[0, 0, 0]
    assert utils.draw_bounding_boxes(image, box, colors="red", width=2).equal(expected)
    lettered = utils.draw_bounding_boxes(image, box, ["ab"], "red", width=2, label_colors="blue")
    assert (lettered != expected)[:, 5:24, 4:34].sum() == (lettered != expected).sum() > 20


def test_masks_blend_and_their_overlap_darkens():
    masks = ef.zeros(2, 30, 40, dtype=ef.bool)
    masks[0, :2], masks[1, 1:3] = True, True
    drawn = utils.draw_segmentation_masks(GREY, masks, 0.5, [(200, 0, 0), "blue"])
    assert drawn[:, :4, 0].T.tolist() == [[150, 50, 50], [50, 50, 50], [50, 50, 177], [100] * 3]


def test_only_visible_points_are_joined():
    points, shown = ef.tensor([[[5.0, 5], [25, 5], [5, 25]]]), ef.tensor([[1, 1, 0]])
    drawn = utils.draw_keypoints(GREY, points, [(0, 1), (0, 2)], "red", width=1, visibility=shown)
    found = [drawn[:, y, x].tolist() for x, y in [(5, 6), (15, 5), (5, 15), (5, 25)]]
    assert found == [[255, 0, 0], [255] * 3, [100] * 3, [100] * 3]


def test_rightward_flow_is_red_and_rest_is_white():
    flow = ef.tensor([[[4.0, 2, 0]], [[0.0, 0, 0]]])
    assert utils.flow_to_image(flow)[:, 0].T.tolist() == [[255, 0, 0], [255, 127, 127], [255] * 3]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: utils.draw_bounding_boxes(GREY, ef.tensor([[9, 9, 2, 2]])),
        lambda: utils.draw_bounding_boxes(GREY, ef.zeros(2, 4), ["one"]),
        lambda: utils.draw_bounding_boxes(GREY[None], ef.zeros(1, 4)),
        lambda: utils.draw_segmentation_masks(GREY, ef.ones(30, 40)),
        lambda: utils.draw_segmentation_masks(GREY, ef.ones(2, 30, 40).bool(), colors=["red"]),
        lambda: utils.draw_keypoints(GREY, ef.zeros(4, 2)),
        lambda: utils.flow_to_image(ef.zeros(3, 4, 4)),
    ],
)
def test_bad_input_is_named(draw):
    with pytest.raises(ValueError, match="expected"):
        draw()
