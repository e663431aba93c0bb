"""From the text that an editor saved to the text that its user saw. Lines keep their numbers."""

from __future__ import annotations

import re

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
