"""Tables that show as text in a terminal and as HTML in a notebook."""

from __future__ import annotations

import html
from collections.abc import Collection, Sequence


def printable(text: object) -> str:
    """One line, with control characters spelled out: they would upset a terminal, and XML forbids them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def escaped(text: object) -> str:
    return html.escape(printable(text))


def in_units(nbytes: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes} B"


class Table(str):
    """A string of aligned columns that a notebook shows as HTML. The first row is the heading."""

    _html: str

    @classmethod
    def _of(cls, rows: Sequence[Sequence[str]], left: Collection[int], notes: Sequence[str]) -> Table:
        rows = [[printable(cell) for cell in row] for row in rows]
        table = cls("\n".join([*_aligned(rows, left), *notes]))
        table._html = _as_html(rows, left, notes)
        return table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def _aligned(rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    pads = [str.ljust if column in left else str.rjust for column in range(len(widths))]
    return [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths)).rstrip() for row in rows
    ]


def _as_html(rows: Sequence[Sequence[str]], left: Collection[int], notes: Sequence[str]) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"left" if column in left else "right"};white-space:pre;'
            f'padding:2px 10px">{escaped(cell)}</{tag}>'
            for column, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    # The classes keep a notebook from reading dollar signs in a name as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table style="font-variant-numeric:tabular-nums">'
        f"<thead>{line('th', rows[0])}</thead><tbody>{''.join(line('td', row) for row in rows[1:])}</tbody>"
        f"</table><p>{'<br>'.join(map(escaped, notes))}</p></div>"
    )
