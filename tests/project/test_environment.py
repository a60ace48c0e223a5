"""The manual's table has every environment variable that the source names, and no other."""

import ast
import fnmatch
import re

from tests.compat.test_launcher import ROOT, python

ROWS = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/environment.md").read_text())
LISTED = re.findall(r"`([^`]+)`", " ".join(ROWS))
# These count even where a constant or a helper stands between the name and `os.environ`.
FAMILIES = r"(EAGERFLOW|G?OMP|OMPI|PMI|MPI|PET|TORCHELASTIC|GROUP|ROLE)_[A-Z_]+|RANK|WORLD_SIZE"
READ_BY_ONEDNN = {"ONEDNN_MAX_CPU_ISA"}


def texts(node):
    return {each.value for each in ast.walk(node) if isinstance(getattr(each, "value", None), str)}


def variables(source):
    tree = ast.parse(source)
    found = {text for text in texts(tree) if re.fullmatch(FAMILIES, text)}
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=owner, args=[key, *_]) | ast.Subscript(value=owner, slice=key):
                pass
            case ast.Compare(left=key, comparators=[owner]):
                pass
            case _:
                continue
        if re.fullmatch(r"(os\.)?(environ(\.\w+)?|getenv)", ast.unparse(owner)):
            found |= {text for text in texts(key) if re.fullmatch(r"[A-Z][A-Z\d_]+", text)}
    return found


def test_the_table_agrees_with_the_source():
    sources = (path.read_text() for path in (ROOT / "setup.py", *ROOT.glob("eagerflow/**/*.py")))
    used = set().union(*(variables(each) for each in sources if re.search("environ|getenv", each)))
    for pattern in ("tests/**/*.py", "tools/*.py", "benchmarks/**/*.py", "kernels/**/*.*"):
        used.update(*(re.findall(r'"(EAGERFLOW_\w+)"', path.read_text()) for path in ROOT.glob(pattern)))
    assert used - {name for pattern in LISTED for name in fnmatch.filter(used, pattern)} == set()
    assert {pattern for pattern in LISTED if not fnmatch.filter(used, pattern)} == READ_BY_ONEDNN


def test_info_shows_settings_but_not_the_secret(monkeypatch):
    monkeypatch.setenv("EAGERFLOW_JOB_SECRET", "swordfish")
    monkeypatch.setenv("EAGERFLOW_WINOGRAD", "0")
    output = python("-m", "eagerflow", "info")[1]
    assert "EAGERFLOW_WINOGRAD=0" in output and "EAGERFLOW_JOB_SECRET" in output
    assert "swordfish" not in output
