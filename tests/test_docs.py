"""The manual's `python` blocks run, and print the `text` block that follows them, if one does."""

import re
import runpy
from pathlib import Path

import pytest

from eagerflow._core.reuse import SOLE

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, printed in BLOCK.findall(page.read_text()):
        Path("block.py").write_text(code)
        names = runpy.run_path("block.py", names)
        output = capsys.readouterr().out
        if printed and SOLE > 0:  # the pages show automatic reuse
            assert output == printed
