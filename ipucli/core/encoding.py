"""From bytes that people saved, in a file or in a file's name, to text."""

from __future__ import annotations

import codecs
import json
import re


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    stray = error.object[error.start : error.end]
    return stray.decode("cp1252", "backslashreplace"), error.end


# Only the stray bytes, so that one Latin-1 comment does not garble the UTF-8 paths around it.
codecs.register_error("ipucli.windows-1252", _as_windows_1252)


def decode(content: bytes) -> str:
    """A file's text. YAML tells UTF-8, UTF-16 and UTF-32 apart by the same rule as JSON."""
    text = content.decode(json.detect_encoding(content), "ipucli.windows-1252")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def readable(name: str) -> str:
    """A name from the system, with any bytes that are not UTF-8 read as Windows-1252."""
    return re.sub("[\udc80-\udcff]+", lambda stray: _decoded(stray[0]), name)


def _decoded(stray: str) -> str:
    return stray.encode(errors="surrogateescape").decode(errors="ipucli.windows-1252")
