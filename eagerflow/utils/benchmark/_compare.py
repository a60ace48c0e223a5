"""Measurements side by side."""

from __future__ import annotations

import enum
from collections.abc import Iterable

from eagerflow.utils.benchmark._measurement import (
    Measurement,
    ordered_unique,
    select_unit,
    trim_sigfig,
    unit_to_english,
)

_Row = tuple[int, str, str]  # the threads, the environment and the name
# A terminal's colours, by the ratio to the best time below which they apply.
_COLOURS = {1.01: "1;92", 1.1: "1;34", 2: "", 5: "2;91", float("inf"): "1;31"}


class Colorize(enum.Enum):
    """Among which times the best is marked."""

    NONE = "none"
    COLUMNWISE = "columnwise"
    ROWWISE = "rowwise"


class Compare:
    """A table of medians for each label, with a row for each sub-label and a column for each description."""

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results: list[Measurement] = []
        self._trim_significant_figures = self._highlight_warnings = False
        self._colorize = Colorize.NONE
        self.extend_results(results)

    def extend_results(self, results: Iterable[Measurement]) -> None:
        """Add measurements. Those of one task are merged."""
        results = list(results)
        if strays := [each for each in results if not isinstance(each, Measurement)]:
            raise ValueError(f"Compare: expected measurements, got {type(strays[0]).__name__}")
        self._results += results

    def trim_significant_figures(self) -> None:
        """Show only the digits that the measurements bear out."""
        self._trim_significant_figures = True

    def colorize(self, rowwise: bool = False) -> None:
        """Colour each time by how it compares with the best of its column, or of its row."""
        self._colorize = Colorize.ROWWISE if rowwise else Colorize.COLUMNWISE

    def highlight_warnings(self) -> None:
        """Mark the times that varied widely."""
        self._highlight_warnings = True

    def print(self) -> None:
        """Print the tables."""
        print(self)

    def __str__(self) -> str:
        tables: dict[str, dict[tuple[_Row, str], Measurement]] = {}
        places: dict[tuple[str, _Row, str], list[Measurement]] = {}
        for each in self._results:
            row = each.num_threads, each.env or "", each.as_row_name
            places.setdefault((each.label or "", row, each.description or ""), []).append(each)
        for (label, row, column), found in places.items():
            times = [time for each in found for time in each.times]
            tables.setdefault(label, {})[row, column] = Measurement(1, times, found[0].task_spec)
        return "\n".join(self._ef_table(label, cells) for label, cells in tables.items())

    def _ef_text(self, cell: Measurement | None, size: float) -> str:
        if cell is None:
            return ""
        value = cell.median / size
        text = (
            f"{trim_sigfig(value, cell.significant_figures):.12g}"
            if self._trim_significant_figures
            else f"{value:.1f}"
        )
        return (
            f"{text} (! {cell.iqr / cell.median:.0%})"
            if self._highlight_warnings and cell.has_warnings
            else text
        )

    def _ef_coloured(
        self, text: str, cells: dict[tuple[_Row, str], Measurement], row: _Row, column: str
    ) -> str:
        if self._colorize is Colorize.NONE or (row, column) not in cells:
            return text
        by_row = self._colorize is Colorize.ROWWISE
        best = min(
            each.median
            for (a, b), each in cells.items()
            if (a == row if by_row else (a[0], b) == (row[0], column))
        )
        colour = next(
            (code for ratio, code in _COLOURS.items() if cells[row, column].median <= best * ratio), ""
        )
        return f"\033[{colour}m{text}\033[0m" if colour else text

    def _ef_table(self, label: str, cells: dict[tuple[_Row, str], Measurement]) -> str:
        rows = sorted(ordered_unique(row for row, _ in cells), key=lambda row: row[:2])
        columns = ordered_unique(column for _, column in cells)
        unit, size = select_unit(min(each.median for each in cells.values()))
        names = {row: f"  ({row[1]})  {row[2]}" if row[1] else f"      {row[2]}" for row in rows}
        texts = {
            (row, column): self._ef_text(cells.get((row, column)), size) for row in rows for column in columns
        }
        widths = {column: max(len(column), *(len(texts[row, column]) for row in rows)) for column in columns}
        margin = max(map(len, names.values()))
        heading = "  |  ".join([" " * margin, *(column.center(widths[column]) for column in columns)])
        lines, threads = [f"[{f' {label} '.center(len(heading) - 2, '-')}]", heading], None
        for row in rows:
            if row[0] != threads:
                lines.append(f"{(threads := row[0])} threads: ".ljust(len(heading), "-"))
            shown = (
                self._ef_coloured(texts[row, each].rjust(widths[each]), cells, row, each) for each in columns
            )
            lines.append("  |  ".join([names[row].ljust(margin), *shown]))
        lines += ["", f"Times are in {unit_to_english(unit)}s ({unit})."]
        if self._highlight_warnings and any(each.has_warnings for each in cells.values()):
            lines.append("(! XX%) The interquartile range is XX% of the median.")
        return "\n".join(lines) + "\n"
