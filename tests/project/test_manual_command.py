"""`eagerflow docs`, and the messages that send users to it."""

import ast
import re
from pathlib import Path

import pytest

from eagerflow import _manual
from tests.compat.test_launcher import ROOT, python


def test_it_lists_the_pages_and_shows_one(tmp_path):
    status, output, _ = python("-m", "eagerflow", "docs", cwd=tmp_path)
    listed = re.findall(r"(?m)^  (\S+) +\S", output)
    assert status == 0 and set(listed) == {"changelog", *(page.stem for page in ROOT.glob("docs/*.md"))}
    page = (ROOT / "docs/launcher.md").read_text()
    assert python("-m", "eagerflow", "docs", "docs/Launcher.md", cwd=tmp_path)[1] == page
    status, _, errors = python("-m", "eagerflow", "docs", "lancher", cwd=tmp_path)
    assert status == 1 and "no page 'lancher'" in errors and "launcher" in errors


def test_a_section_ends_at_the_next_heading_of_its_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(_manual, "_PACKAGE", tmp_path / "eagerflow")
    with pytest.raises(LookupError, match="no manual"):
        _manual.text_of(None)
    section = "## `A` b\n```sh\n# comment\n```\n### Below\nné\n"
    (tmp_path / "eagerflow/_docs").mkdir(parents=True)
    (tmp_path / "eagerflow/_docs/index.md").write_text(f"# Title\n{section}## Next\n", encoding="utf-8")
    assert _manual.text_of("index#a-b") == section
    with pytest.raises(LookupError, match="no section 'comment'"):
        _manual.text_of("index#comment")


def messages(path: Path):
    """Its strings, other than docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [text for text in texts if isinstance(text, str)]


def test_messages_point_to_what_an_install_has():
    texts = [text for path in ROOT.glob("eagerflow/**/*.py") for text in messages(path)]
    in_the_checkout = r"\b(docs|tools|examples|tests|benchmarks)/\w+\.\w|README|CHANGELOG\.md\W|install '\.\["
    assert not [text for text in texts if re.search(in_the_checkout, text)]
    places = re.findall(r"`eagerflow docs ([a-z][^`]*)`", " ".join(texts))
    assert places and all(map(_manual.text_of, places))
