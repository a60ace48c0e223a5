"""Draw the race of `run.py runtimes --json FILE`, on its most threads, as a self-contained SVG bar chart."""

import argparse
import json
import math
import statistics
from html import escape
from pathlib import Path
from typing import Any

SERIES = {
    "trace": ("eagerflow, traced", "#1f6fb2"),
    "eager": ("eagerflow, eager", "#8dbde3"),
    "openvino": ("OpenVINO", "#e69f00"),
    "onnxruntime": ("ONNX Runtime", "#8a8a8a"),
}
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 680, 140, 50, 62, 12, 8


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def draw(report: dict[str, Any]) -> str:
    """Raises ValueError if the report has no such race."""
    teams = report.get("runtimes", {})
    threads = max(teams, key=int, default=None)
    cases = {name: row for name, row in teams[threads]["cases"].items() if "torch" in row} if threads else {}
    if not cases:
        raise ValueError("it has no race with PyTorch; run `runtimes` with that side")
    groups = {
        name: {key: row["torch"]["ms"] / row[key]["ms"] for key in SERIES if "ms" in row.get(key, ())}
        for name, row in cases.items()
    }
    everywhere = [key for key in SERIES if all(key in ratios for ratios in groups.values())]
    groups["geometric mean"] = {
        key: statistics.geometric_mean(ratios[key] for ratios in groups.values()) for key in everywhere
    }
    most = max(1, math.ceil(max(max(ratios.values()) for ratios in groups.values())))
    unit = (WIDTH - LEFT - RIGHT) / most
    title = f"Speed over PyTorch's compile, on {threads} threads (more is better)"
    marks, x, y = [text(LEFT, 22, title, 'font-size="14" font-weight="bold"')], LEFT, TOP
    for key, (peer, colour) in SERIES.items():
        if any(key in ratios for ratios in groups.values()):
            marks += [box(x, 34, BAR - 1, colour), text(x + BAR + 3, 44, peer)]
            x += 26 + 7 * len(peer)
    for name, ratios in groups.items():
        weight = "normal" if name in cases else "bold"
        middle = y + BAR * len(ratios) / 2 + 3
        marks.append(text(LEFT - 8, middle, name, f'text-anchor="end" font-weight="{weight}"'))
        for key, ratio in ratios.items():
            marks.append(box(LEFT, y, ratio * unit, SERIES[key][1]))
            marks.append(text(LEFT + ratio * unit + 4, y + BAR - 3, f"{ratio:.2f}", 'font-size="11"'))
            y += BAR
        y += GAP
    grid = []
    for tick in sorted({1, *range(0, most + 1, math.ceil(most / 8))}):
        at, colour = LEFT + tick * unit, "#555" if tick == 1 else "#ddd"
        grid.append(f'<path d="M{at:.1f} {TOP - 6}V{y}" stroke="{colour}"/>')
        grid.append(text(at, y + 14, f"{tick}x", 'text-anchor="middle"'))
    size = f'width="{WIDTH}" height="{y + 24}" viewBox="0 0 {WIDTH} {y + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([head, f"<title>{title}</title>", background, *grid, *marks, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    try:
        options.svg.write_text(draw(json.loads(options.json.read_text())))
    except (OSError, ValueError) as error:
        parser.error(f"cannot chart {options.json}: {error}")


if __name__ == "__main__":
    main()
