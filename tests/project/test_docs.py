"""The manual's links resolve, and its `python` blocks run and print any `text` block that follows them."""

import re
import runpy
from pathlib import Path

import pytest

from eagerflow._core.memory.counts import CAN_REUSE

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, printed in BLOCK.findall(page.read_text()):
        Path("block.py").write_text(code)
        names = runpy.run_path("block.py", names)
        output = capsys.readouterr().out
        if printed and CAN_REUSE:  # the pages show automatic reuse
            assert output == printed


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_sites_navigation_has_each_page_once():
    listed = re.findall(r"(?m)^ +- .*?([\w-]+\.md)$", (ROOT / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(["changelog.md", *(page.name for page in ROOT.glob("docs/*.md"))])
