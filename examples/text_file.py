"""Reads a text file, or says why it cannot."""

import unicodedata
from pathlib import Path


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """The file's text, composed (NFC), with "\\n" line ends and no byte order mark.

    Raises OSError if it cannot be read, and ValueError if it is no text in this encoding.
    """
    remedy = "if it is text, name its encoding with --encoding, such as utf-16, cp1252, cp1251 or gbk"
    try:
        text = path.read_text(encoding)
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} ({error}); {remedy}") from None
    if "\0" in text:
        raise ValueError(f"{path} holds null characters when read as {encoding}; {remedy}")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))
