"""The examples' reader of text files."""

import pytest
from text_file import read_text

TEXT = "Déjà vu, señor.\nZwölf Boxkämpfer\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"]
)
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "text"
    path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(path) == TEXT


def test_a_guessed_encoding_is_announced_and_can_be_overruled(tmp_path, capsys):
    path = tmp_path / "text"
    path.write_bytes("привет".encode("cp1251"))
    assert read_text(path, "cp1251") == "привет"
    assert not capsys.readouterr().err
    read_text(path)
    assert "Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [(bytes(range(128)) * 4, "looks binary"), (TEXT.encode() + b"\xc3", "byte 38 is not valid utf-8")],
    ids=["binary", "cut in a character"],
)
def test_what_is_no_text_is_refused(tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_text(tmp_path / "text")
