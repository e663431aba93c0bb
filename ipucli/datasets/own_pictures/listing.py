"""A folder's pictures, tables and subfolders, with links followed and litter left out."""

from __future__ import annotations

import os
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import Iterator, NamedTuple

from ipucli.core.text import readable

PICTURE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff",
    ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif", ".hif", ".avif",
)  # fmt: skip
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# These hold pictures too, so their owner would miss them.
_UNREAD_SUFFIXES = (
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".dcm", ".jxl", ".svg", ".psd", ".exr",
    ".tga", ".npy",
)  # fmt: skip
_LITTER = (".", "__MACOSX", "@eaDir", "$RECYCLE", "lost+found", "System Volume Information")
_LITTER_FILES = ("thumbs.db", "desktop.ini")


class Entries(NamedTuple):
    """`faults` say, by its path, what could not be listed or used, and why."""

    pictures: list[str]
    other_files: list[Path]
    folders: list[Folder]
    faults: dict[str, str]


class Folder:
    """It is listed once, when first needed. `above` are the real paths that lead to it."""

    def __init__(self, path: Path, above: tuple[Path, ...] = ()) -> None:
        self.path, self._above, self.name = path, above, plain_name(path.name)

    @cached_property
    def entries(self) -> Entries:
        found, real = Entries([], [], [], {}), Path(os.path.realpath(self.path))
        if any(real == each or real in each.parents for each in self._above):
            return found  # A link back up would be followed for ever.
        try:
            with os.scandir(self.path) as listing:
                for entry in sorted(listing, key=lambda each: plain_name(each.name)):
                    self._sort_in(entry, found, real)
        except OSError as error:
            found.faults[str(self.path)] = f"{self.path} cannot be listed: {error.strerror}"
        return found

    @cached_property
    def picture_folders(self) -> list[Folder]:
        """Its subfolders that have a picture somewhere in them."""
        return [each for each in self.entries.folders if any(each.pictures())]

    @property
    def loose_pictures(self) -> list[str]:
        return [path for path in self.entries.pictures if suffix_of(path)]

    @property
    def tables(self) -> list[Path]:
        return [path for path in self.entries.other_files if suffix_of(path) in TABLE_SUFFIXES]

    def walk(self) -> Iterator[Entries]:
        yield self.entries
        for folder in self.entries.folders:
            yield from folder.walk()

    def pictures(self) -> Iterator[str]:
        return (path for entries in self.walk() for path in entries.pictures)

    def _sort_in(self, entry: os.DirEntry[str], found: Entries, real: Path) -> None:
        name, suffix = entry.name, suffix_of(entry.name)
        path = entry.path if self.path.parts else name
        if name.startswith(".") or name.lower() in _LITTER_FILES:
            return
        if entry.is_symlink() and not Path(path).exists():
            found.faults[path] = f"{path} is a link to {os.path.realpath(path)}, which is not there"
        elif entry.is_dir():
            if not name.startswith(_LITTER):
                found.folders.append(Folder(Path(path), (*self._above, real)))
        elif suffix in _UNREAD_SUFFIXES:
            found.faults[path] = f"{path} is in a format that is not read: convert it to PNG"
        elif entry.is_file() and (not suffix or suffix in PICTURE_SUFFIXES):
            found.pictures.append(path)
        else:
            found.other_files.append(Path(path))


def plain_name(name: str) -> str:
    """The same text on any system: macOS stores accents apart from their letters."""
    return name if name.isascii() else unicodedata.normalize("NFC", readable(name))


def suffix_of(path: str | Path) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122
