"""Reads a text file however it was saved."""

import codecs
import re
import sys
import unicodedata
from pathlib import Path

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # escape is left out: logs have colour codes


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, composed (NFC), with "\\n" line ends and no byte order mark.

    Raises OSError if it cannot be read, and ValueError if it is no text.
    """
    data = path.read_bytes()
    chosen = encoding or _detect_encoding(data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise ValueError(f"unknown encoding {chosen!r}") from None
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid {chosen}"
        raise ValueError(f"{path}: {problem}; if this is text, name its encoding with --encoding") from None
    text = text.removesuffix("\x1a")  # the end mark of DOS
    if "\0" in text or len(_CONTROL.findall(text)) > len(text) / 50:
        raise ValueError(f"{path} looks binary; unpack or convert it, or name its encoding with --encoding")
    if chosen == "cp1252" and not encoding:
        print(f"note: {path} is not UTF-8; reading it as Windows-1252 (see --encoding)", file=sys.stderr)
    return unicodedata.normalize("NFC", re.sub(r"\r+\n|\r", "\n", text).replace("\ufeff", ""))


def _detect_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero high bytes of its spaces and Latin letters.
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > len(data) / 20 + 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    # A file with more good multi-byte characters than bad bytes is damaged UTF-8, not another encoding.
    text = data.decode("utf-8", "surrogateescape")
    bad = len(re.findall("[\udc80-\udcff]", text))
    return "utf-8" if len(re.findall(r"[^\x00-\x7f]", text)) >= 2 * bad else "cp1252"
