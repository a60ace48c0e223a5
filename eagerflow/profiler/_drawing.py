"""Laying out a graph without cycles in rows, and drawing it as SVG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from eagerflow._table import escaped, printable

_CHARACTER = 7.3  # the width of one, in a monospace font of 12 pixels
_LONGEST_TITLE = 40
_HEIGHT, _PITCH, _GAP, _MARGIN, _LEGEND_LINE = 36, 62, 16, 14, 18
_DRIFT = 0.85  # less than one, or a deep chain with parameters beside it would walk off sideways
_INK = "#555"


class Style(NamedTuple):
    flag: str
    meaning: str
    colour: str


class Box(NamedTuple):
    """One node. `inputs` are the positions of earlier boxes."""

    title: str
    detail: str
    style: Style
    inputs: list[int]


def _title(box: Box) -> str:
    title = printable(box.title)
    return title if len(title) <= _LONGEST_TITLE else "…" + title[1 - _LONGEST_TITLE :]


def _width(box: Box) -> float:
    return max(len(_title(box)), len(box.detail)) * _CHARACTER + 16


def _spread(wanted: Mapping[int, float], widths: Mapping[int, float]) -> dict[int, float]:
    """Centres as near the wanted ones as can be without overlap: runs that collide move as one."""
    order = sorted(wanted, key=wanted.__getitem__)
    packed, end = {}, 0.0
    runs: list[list[float]] = []
    for each in order:
        packed[each] = end + widths[each] / 2
        end += widths[each] + _GAP
        runs.append([wanted[each] - packed[each]])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    shifts = [shift for run in runs for shift in [fmean(run)] * len(run)]
    return {each: packed[each] + shift for each, shift in zip(order, shifts, strict=True)}


def _lay_out(boxes: Sequence[Box]) -> tuple[list[int], list[dict[int, float]], list[tuple[int, int, int]]]:
    """Each box's row, counted up from the last box; each row's centres; and links between neighbouring rows.

    A value that skips rows has a narrow place of its own in each, so that no line crosses a box.
    A link is (lower row, box above, box below).
    """
    row_of = [0] * len(boxes)
    for index in reversed(range(len(boxes))):
        for each in boxes[index].inputs:
            row_of[each] = max(row_of[each], row_of[index] + 1)
    rows, links = [{len(boxes) - 1: 0.0}], []
    for row in range(max(row_of)):
        pulls = defaultdict(list)
        for below, centre in rows[row].items():
            for above in boxes[below].inputs if row_of[below] == row else [below]:
                pulls[above].append(centre)
                links.append((row, above, below))
        widths = {each: _width(boxes[each]) if row_of[each] == row + 1 else 0 for each in pulls}
        rows.append(_spread({each: _DRIFT * fmean(centres) for each, centres in pulls.items()}, widths))
    return row_of, rows, links


def _rectangle(x: float, y: float, width: float, height: float, style: Style) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" rx="4" '
        f'fill="{style.colour}" stroke="{_INK}"/>'
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escaped(text)}</text>'


def draw(boxes: Sequence[Box]) -> str:
    """An SVG document with a legend, and the last box at the bottom."""
    row_of, rows, links = _lay_out(boxes)
    legend = {box.style: ": ".join(filter(None, box.style[:2])) for box in boxes}
    reach = [
        (centre, _width(boxes[each]) / 2 if row_of[each] == row else 0)
        for row, centres in enumerate(rows)
        for each, centre in centres.items()
    ]
    shift = _MARGIN - min(centre - half for centre, half in reach)
    right = max(centre + half + shift for centre, half in reach)
    width = max(right, _MARGIN + 20 + max(map(len, legend.values())) * _CHARACTER) + _MARGIN
    bottom = 2 * _MARGIN + len(legend) * _LEGEND_LINE + (len(rows) - 1) * _PITCH
    height = bottom + _HEIGHT + _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-family="monospace" font-size="12" fill="#111">',
        f'<rect width="{width:.0f}" height="{height}" fill="#fff"/>',
    ]
    for line, style in enumerate(sorted(legend)):
        y = _MARGIN + line * _LEGEND_LINE
        parts += [_rectangle(_MARGIN, y, 12, 12, style), _text(_MARGIN + 20, y + 10, legend[style])]
    for row, above, below in links:
        start, end, y = rows[row + 1][above] + shift, rows[row][below] + shift, bottom - row * _PITCH
        top = y - _PITCH + _HEIGHT
        path = f"M{start:.0f} {top}C{start:.0f} {y - 10} {end:.0f} {top + 4} {end:.0f} {y - 5}"
        path += "v5l-3 -5m3 5l3 -5" if row_of[below] == row else f"v{_HEIGHT + 5}"
        parts.append(f'<path d="{path}" fill="none" stroke="{_INK}"/>')
    for index, box in enumerate(boxes):
        x, y = rows[row_of[index]][index] + shift, bottom - row_of[index] * _PITCH
        parts += [
            f'<g text-anchor="middle"><title>{escaped(box.title)}: {escaped(legend[box.style])}</title>',
            _rectangle(x - _width(box) / 2, y, _width(box), _HEIGHT, box.style),
            _text(x, y + 15, _title(box), 'font-weight="bold"'),
            _text(x, y + 29, box.detail, 'font-size="11"'),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>"])
