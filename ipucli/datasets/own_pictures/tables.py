"""Pictures with their classes, as a CSV file of file names and labels gives them."""

from __future__ import annotations

import csv
import io
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Callable, NamedTuple

from ipucli.core.encoding import decode
from ipucli.core.errors import MachineError
from ipucli.core.words import listing, quote
from ipucli.datasets.faults import read_bytes
from ipucli.datasets.own_pictures.labelled import Labelled
from ipucli.datasets.own_pictures.listing import PICTURE_SUFFIXES, Folder, plain_name, suffix_of
from ipucli.datasets.own_pictures.purposes import Purpose, purpose_of

# Headings, without case or punctuation. The first pattern that any heading matches decides.
_FILE_HEADINGS = (".*(file|path|fname).*", ".*(image|img|picture|photo).*", "id|name")
_LABEL_HEADINGS = ("labels?", "class(name)?|category|target", "(label|class|category).*")
_SPLIT_HEADINGS = ("split|(sub|data)?set|isvalid",)
_ROWS_TRIED = 20
_FORM = "give it the columns file and label, and if you like, split"


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class _Columns(NamedTuple):
    file: int
    label: int
    split: int | None
    has_headings: bool


def read_table(path: Path, top: Folder, purpose: Purpose) -> dict[Purpose, Labelled]:
    """A row has the table's `purpose` unless it names its own. Files are sought under `top`."""
    rows, finder = _rows(path), _Finder(path, top)
    columns = _columns(path, rows, lambda name: bool(finder.matches(name)))
    labels: dict[Purpose, dict[str, str]] = {}
    faults = []
    for row in rows[columns.has_headings :]:
        where, name = f"{path}:{row.line}", row.cell(columns.file)
        own = purpose if columns.split is None else _purpose(where, row.cell(columns.split))
        if len(row.cells) > len(rows[0].cells) and any(row.cells[len(rows[0].cells) :]):
            hint = "put quotes around a value that has a comma or a space in it"
            raise MachineError(f"{where} has more values than the first line", hint)
        if not (picture := finder.find(name, own, where)):
            faults.append(f"{where} names {quote(name)}, which is not there")
            continue
        label = plain_name(row.cell(columns.label))
        if (earlier := labels.setdefault(own, {}).setdefault(picture, label)) != label:
            message = f"{where} calls {name} {quote(label)}, and an earlier line {quote(earlier)}"
            raise MachineError(message, "give each picture one label")
    parts = {own: _labelled(path, top, found, faults) for own, found in labels.items()}
    return {own: part for own, part in parts.items() if part.by_class}


def _rows(path: Path) -> list[_Row]:
    text = decode(read_bytes(path))
    text = re.sub(r"\Asep=.\n", "\n", text)  # Excel's way to name the delimiter.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    delimiter = delimiter if delimiter in text else " "
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        message = f"{path}:{reader.line_num} cannot be read as CSV: {error}"
        raise MachineError(message, "check its quotes, or save it again as CSV") from error
    return [row for row in rows if any(row.cells)]


def _columns(path: Path, rows: list[_Row], is_picture: Callable[[str], bool]) -> _Columns:
    first = rows[0].cells if rows else []
    tried = rows[:: len(rows) // _ROWS_TRIED + 1] + rows[1:2]
    found = [sum(is_picture(row.cell(n)) for row in tried) for n in range(len(first))]
    if not any(found):
        hint = "put the pictures in its folder, and name each by its path from there"
        raise MachineError(f"no column of {path} names a picture that is there", hint)
    # Where pictures are called 0.jpg and 1.jpg, the labels look like their names too.
    files = [n for n in range(len(first)) if 2 * found[n] > max(found)]
    named = _headed(first, _FILE_HEADINGS, files)
    file = max(named or files, key=lambda n: (len({row.cell(n) for row in rows}), found[n]))
    others = [n for n in range(len(first)) if n != file]
    if others and (suffix_of(first[file]) in PICTURE_SUFFIXES or is_picture(first[file])):
        return _Columns(file, min(file + 1, others[-1]), None, has_headings=False)
    split = next(iter(_headed(first, _SPLIT_HEADINGS, others)), None)
    others = [n for n in others if n != split and first[n]]  # pandas leaves its index unnamed.
    labels = _headed(first, _LABEL_HEADINGS, others) or others
    if len(labels) != 1:
        choice = f"which of {listing([quote(first[n]) for n in labels[:6]])}" if labels else "what"
        raise MachineError(f"{path} does not say {choice} is the label", _FORM)
    return _Columns(file, labels[0], split, has_headings=True)


def _headed(headings: list[str], patterns: tuple[str, ...], among: list[int]) -> list[int]:
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in headings]
    matching = ([n for n in among if re.fullmatch(pattern, plain[n])] for pattern in patterns)
    return next(filter(None, matching), [])


def _purpose(where: str, word: str) -> Purpose:
    is_valid = {"true": Purpose.VALIDATION, "false": Purpose.TRAINING}  # As fastai writes it.
    if purpose := purpose_of(word) or is_valid.get(word.lower()):
        return purpose
    raise MachineError(f"{where} has the split {quote(word)}", "write train, val or test")


def _labelled(path: Path, top: Folder, labels: dict[str, str], faults: list[str]) -> Labelled:
    by_class: dict[str, list[str]] = {}
    for picture in sorted(labels, key=plain_name):
        by_class.setdefault(labels[picture], []).append(picture)
    unlabelled = by_class.pop("", [])
    # Classes that are numbers keep their order, so that label 10 is class 10.
    names = sorted(by_class, key=int if all(map(str.isdecimal, by_class)) else None)
    return Labelled(path, top.path, {name: by_class[name] for name in names}, faults, unlabelled)


class _Finder:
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
        if len(found) > 1:  # Both train/ and test/ may have a 1.jpg.
            found = [path for path in found if purpose in self._purposes(path)] or found
        if len(found) > 1:
            message = f"{where} names {quote(name)}, which could be {found[0]} or {found[1]}"
            raise MachineError(message, f"write each file's path from {self._beside}")
        return found[0] if found else None

    def _purposes(self, path: str) -> set[Purpose]:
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
