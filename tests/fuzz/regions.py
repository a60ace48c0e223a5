"""Cases for pooling regions and suppressing boxes."""

import eagerflow as ef
from eagerflow.vision import ops
from tests.fuzz.cases import Poison, case


def _boxes(draw, count, scale):
    """On a lattice, since a rounding error may move a bin's edge or tip an overlap."""
    corners, sides = (ef.tensor(draw.values.integers(-4, 4 * scale, (count, 2)) / 4).float() for _ in "cs")
    boxes = ef.cat([corners, corners + sides], 1)
    if draw.wild and count:
        boxes[draw.randrange(count), draw.randrange(4)] = draw.number(-300.0, 5e3)
    return boxes


@case("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", poison=Poison.PLACES)
def regions(name, draw):
    bins, count = draw.integers(2, 1, 2, 4), draw.size(6)
    channels = draw.size(draw.pick(5, 150))
    channels *= min(abs(bins[0] * bins[1]), 16) if name.startswith("ps") else 1
    x = draw.tensor((2, channels, draw.size(20), draw.size(20)), dtype=draw.pick(None, None, ef.float64))
    boxes = ef.cat([draw.indices((count, 1), 2).float(), _boxes(draw, count, 16)], 1)
    ratio = [draw.integer(-1, 1, 2)] if "align" in name else []
    return getattr(ops, name)(
        x, boxes, bins, draw.number(1, 0.5), *ratio, *[draw.chance()] * (name == "roi_align")
    )


@case(tolerance=0)
def suppression(draw):
    count, threshold = draw.size(300), draw.number(0.25, 0.3, 0.7)
    boxes, scores = _boxes(draw, count, 12).to(draw.dtype), ef.tensor(draw.values.random(count))
    labels = draw.indices((count,), 3)
    return [ops.nms(boxes, scores, threshold), ops.batched_nms(boxes, scores, labels, threshold)]
