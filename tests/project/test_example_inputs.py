"""The examples' reader of text files."""

import pytest
from text_file import read_text

TEXT = "Déjà vu, señor.\nZwölf Boxkämpfer\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_utf_8_is_the_same_however_it_was_saved(tmp_path, mark, line_end):
    (tmp_path / "text").write_bytes((mark + TEXT.replace("\n", line_end)).encode())
    assert read_text(tmp_path / "text") == TEXT


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("привет, мир", "cp1251"),
        ("你好世界", "gbk"),
        (TEXT, "cp1252"),
        (TEXT, "utf-16"),
        ("plain", "utf-16-le"),
    ],
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, text, encoding):
    (tmp_path / "text").write_bytes(text.encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_text(tmp_path / "text")
    assert read_text(tmp_path / "text", encoding) == text


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        (bytes(range(128)), "utf-8", "null characters"),
        (TEXT.encode() + b"\xc3", "utf-8", "position 38"),
        (b"text", "utf-9", "unknown encoding"),
    ],
    ids=["binary", "cut in a character", "no such encoding"],
)
def test_what_is_no_text_is_refused(tmp_path, content, encoding, cause):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_text(tmp_path / "text", encoding)
