"""Finds a quoted value as it was written, before `as_seen` tidied the file for the parser."""

from __future__ import annotations

import bisect
import re

import yaml

from ipucli.config.text import AS_SEEN

_QUOTED = re.compile(r"""(?s)"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'""")
# YAML refuses or folds some of these characters, so they pass through it as private-use ones.
_DISGUISE = {code: 0xF0000 + code for code in AS_SEEN}
_UNDISGUISE = {private: code for code, private in _DISGUISE.items()}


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
