"""Finds the picture that a row of a table names."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path

from ipucli.core.errors import MachineError
from ipucli.core.text import quote
from ipucli.datasets.own_pictures.listing import PICTURE_SUFFIXES, Folder, plain_name, suffix_of
from ipucli.datasets.own_pictures.purposes import Purpose, purpose_of

_UNTRAINED = (Purpose.TEST, Purpose.PREDICTION)


class PictureFinder:
    """Finds a picture by a path from the table, or else by the end of its path or its bare name."""

    def __init__(self, table: Path, top: Folder) -> None:
        self._beside, self._top = table.parent, top

    def matches(self, name: str) -> list[str]:
        parts = [part for part in re.split(r"[/\\]", plain_name(name)) if part != "."]
        direct = str(self._beside / name.replace("\\", "/"))
        if suffix_of(name) in PICTURE_SUFFIXES and os.path.isfile(direct):  # noqa: PTH113
            return [direct]
        # The longest ending that fits wins, since a path may be one of another machine.
        # A name that has a folder keeps one, or a missing cat/1.jpg would be found as dog/1.jpg.
        endings = ("/".join(parts[start:]) for start in range(max(1, len(parts) - 1)))
        return next(filter(None, map(self._by_ending.get, endings)), [])

    def find(self, name: str, purpose: Purpose, where: str) -> str | None:
        found = self.matches(name)
        # Both train/ and test/ may have a 1.jpg, and one must never stand in for the other.
        if purpose is Purpose.TRAINING and not re.search(r"[/\\]", name):
            found = [path for path in found if self.purposes(path).isdisjoint(_UNTRAINED)]
        if len(found) > 1:
            found = [path for path in found if purpose in self.purposes(path)] or found
        if len(found) > 1:
            message = f"{where} names {quote(name)}, which could be {found[0]} or {found[1]}"
            raise MachineError(message, f"write each file's path from {self._beside}")
        return found[0] if found else None

    def purposes(self, path: str) -> set[Purpose]:
        folders = Path(os.path.relpath(path, self._top.path)).parts[:-1]
        return set(filter(None, map(purpose_of, folders)))

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self._top.pictures():
            parts = plain_name(os.path.relpath(path, self._top.path)).split("/")
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                for key in {ending, os.path.splitext(ending)[0]}:  # noqa: PTH122
                    index.setdefault(key, []).append(path)
        return index
