"""From the text that an editor saved to the text that its user saw. Lines keep their numbers."""

from __future__ import annotations

import bisect
import re

import yaml

# Byte-order marks end up inside a file when files are joined; the rest come from web pages.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_SPACES = dict.fromkeys(map(ord, "\u00a0\u2002\u2003\u2007\u2009\u202f"), " ")
# YAML ends a line at these and editors do not, so half a comment would become a key.
_FALSE_BREAKS = dict.fromkeys(map(ord, "\u0085\u2028\u2029\f"), " ")
AS_SEEN = {**_INVISIBLE, **_SPACES, **_FALSE_BREAKS}
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_TABS_ALONE = re.compile(r"^[ \t]*\t(?=[ \t]*(#|$))", re.MULTILINE)
_CURLY_QUOTES = re.compile("[\u201c\u201e](.*)[\u201d\u201c]|\u2018(.*)\u2019")
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2013\u2212"), "-")
_QUOTED = re.compile(r"""(?s)"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'""")
# YAML refuses or folds some of these characters, so they pass through it as private-use ones.
_DISGUISE = {code: 0xF0000 + code for code in AS_SEEN}
_UNDISGUISE = {private: code for code, private in _DISGUISE.items()}


def as_seen(text: str) -> str:
    """Remove what a web page or a word processor left in the text, and an editor does not show."""
    text = text.rstrip("\0\x1a")  # Padding, and the end-of-file mark of `copy a+b`.
    if not text.isascii() or "\f" in text:
        text = text.translate(AS_SEEN)
    if "\t" in text:
        text = _TABS_ALONE.sub("", text)
    return _FENCE.sub("", text) if "```" in text else text


def without_curly_quotes(word: str) -> str:
    """A word processor's quotes are meant as quotes."""
    quoted = _CURLY_QUOTES.fullmatch(word)
    return word if quoted is None else quoted.group(1) or quoted.group(2) or ""


def with_plain_dashes(name: str) -> str:
    return name if name.isascii() else name.translate(_DASHES)


class QuotedValues:
    """Tidying neither adds nor removes a quotation mark, so those of the two texts pair up."""

    def __init__(self, written: str, seen: str) -> None:
        self._written = written.translate(_DISGUISE)
        self._written_marks, self._seen_marks = _places("[\"']", written), _places("[\"']", seen)
        self._seen_lines = _places("(?m)^", seen)

    def as_written(self, line: int, column: int) -> str | None:
        """The value that begins at this place of the tidied text, or None if the two agree."""
        mark = bisect.bisect_left(self._seen_marks, self._seen_lines[line] + column)
        quoted = _QUOTED.match(self._written, self._written_marks[mark])
        if not quoted or quoted[0] == quoted[0].translate(_UNDISGUISE):
            return None
        return str(yaml.load(quoted[0], yaml.BaseLoader)).translate(_UNDISGUISE)


def _places(pattern: str, text: str) -> list[int]:
    return [found.start() for found in re.finditer(pattern, text)]
