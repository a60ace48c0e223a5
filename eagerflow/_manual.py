"""`eagerflow docs`: the manual, which an install carries with it."""

from __future__ import annotations

import pydoc
import re
from pathlib import Path

_PACKAGE = Path(__file__).parent


def _pages() -> dict[str, Path]:
    paths = [*_PACKAGE.glob("_docs/*.md")]
    if not paths:  # an editable install
        paths = [*_PACKAGE.parent.glob("docs/*.md"), *_PACKAGE.parent.glob("CHANGELOG.md")]
    return dict(sorted((path.stem.lower(), path) for path in paths))


def _contents(pages: dict[str, Path]) -> str:
    lines = ["`eagerflow docs PAGE` shows one of these pages.", ""]
    for name, path in pages.items():
        title = path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        lines.append(f"  {name:14} {title}")
    return "\n".join([*lines, "", f"They are Markdown files in {pages['index'].parent}"])


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _section(text: str, anchor: str) -> str | None:
    """From that heading to the next one that is not below it."""
    blocks_and_headings = re.finditer(r"(?s:```.*?```)|^(#+) (.*)", text, re.MULTILINE)
    headings = (each for each in blocks_and_headings if each[1])
    if first := next((each for each in headings if _anchor(each[2]) == anchor), None):
        end = next((each.start() for each in headings if len(each[1]) <= len(first[1])), None)
        return text[first.start() : end]
    return None


def text_of(place: str | None) -> str:
    """The contents, or what a link such as "launcher" or "launcher.md#a-missing-name" leads to."""
    pages = _pages()
    if "index" not in pages:
        raise LookupError(f"this copy of eagerflow has no manual: {_PACKAGE / '_docs'} is missing")
    if place is None:
        return _contents(pages)
    name, _, anchor = place.lower().partition("#")
    if (name := Path(name).stem) not in pages:
        raise LookupError(f"there is no page {name!r}; the pages are {', '.join(pages)}")
    text = pages[name].read_text(encoding="utf-8")
    if (shown := _section(text, anchor) if anchor else text) is None:
        raise LookupError(f"the page {name!r} has no section {anchor!r}")
    return shown


def show(place: str | None) -> None:
    try:
        text = text_of(place)
    except LookupError as error:
        raise SystemExit(f"eagerflow docs: {error}") from None
    (print if place is None else pydoc.pager)(text)
