"""Pictures with their classes, as a CSV file of file names and labels gives them."""

from __future__ import annotations

import csv
import io
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Callable, NamedTuple

from ipucli.core.errors import MachineError, read_bytes
from ipucli.core.text import decode, did_you_mean, few, listing, quote
from ipucli.datasets.catalogue import ColumnChoices
from ipucli.datasets.own_pictures.listing import (
    PICTURE_SUFFIXES,
    Folder,
    Labelled,
    Purpose,
    plain_name,
    purpose_of,
    suffix_of,
)

# Headings, without case or punctuation. The first pattern that any heading matches decides.
_FILE_HEADINGS = (".*(file|path|fname).*", ".*(image|img|picture|photo).*", "id|name")
_LABEL_HEADINGS = ("labels?", "class(name)?|category|target", "(label|class|category).*")
_SPLIT_HEADINGS = ("split|(sub|data)?set|isvalid",)
# The larger unit first: a patient has several lesions.
_GROUP_HEADINGS = (
    "(patient|subject|participant)(id|no|number|name)?|(person|individual|animal|group)id",
    "(lesion|video)(id|no|number|name)?|(case|study|specimen|slide|object|sequence|session)id",
)
# Spreadsheets on Windows save Western, Cyrillic, Japanese and Chinese text in these.
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gbk")
_ROWS_TRIED = 20
_FORM = "set label-column, or give it the columns file and label"
_UNTRAINED = (Purpose.TEST, Purpose.PREDICTION)


class UnrelatedTableError(MachineError):
    """The table is not about these pictures."""


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class _Columns(NamedTuple):
    """Several `labels` are one column for each class. With none, the table only lists files."""

    file: int
    labels: list[int]
    split: int | None
    headings: list[str] | None
    is_guess: bool = False
    group: int | None = None

    def label(self, row: _Row, where: str) -> str:
        if self.headings and len(self.labels) > 1:
            marked = [self.headings[n] for n in self.labels if _plain_label(row.cell(n)) == "1"]
            if len(marked) > 1:
                both = listing(map(quote, marked[:2]))
                message = f"{where} gives its picture both {both}"
                raise MachineError(message, "give each picture one label")
            return plain_name("".join(marked))
        cell = row.cell(self.labels[0])
        # Kaggle's ImageNet puts each picture's boxes after its class.
        has_boxes = self.headings and self.headings[self.labels[0]] == "PredictionString"
        return _plain_label(cell.partition(" ")[0] if has_boxes else cell)

    def __str__(self) -> str:
        if len(self.labels) != 1:
            return "a column for each class" if self.labels else "the files' folders"
        (column,) = self.labels
        return f"the column {quote(self.headings[column]) if self.headings else column + 1}"


def read_table(
    path: Path, top: Folder, purpose: Purpose, chosen: ColumnChoices, *, may_only_list: bool = False
) -> dict[Purpose, Labelled]:
    """A row has the table's `purpose` unless it names its own. Files are sought under `top`.

    If it `may_only_list` files, each one's class is then its folder.
    """
    rows, finder = _rows(path), PictureFinder(path, top)
    columns = _columns(path, rows, lambda name: bool(finder.matches(name)), chosen, may_only_list)
    if not (columns.labels or may_only_list):
        raise MachineError(f"{path} does not say what is the label", _FORM)
    body = rows[bool(columns.headings) :]
    # A table such as labels.csv may cover every split, unless their files share names.
    covers_all = columns.split is None and not purpose_of(path.stem)
    covers_all = covers_all and all(len(finder.matches(r.cell(columns.file))) < 2 for r in body)
    labels: dict[Purpose, dict[str, str]] = {}
    faults, groups = [], {}
    for row in body:
        where, name = f"{path}:{row.line}", row.cell(columns.file)
        own = purpose if columns.split is None else _purpose(where, row.cell(columns.split))
        if len(row.cells) > len(rows[0].cells) and any(row.cells[len(rows[0].cells) :]):
            hint = "put quotes around a value that has a comma or a space in it"
            raise MachineError(f"{where} has more values than the first line", hint)
        if covers_all and (found := finder.matches(name)):
            own = next((each for each in Purpose if each in finder.purposes(found[0])), own)
        if not (picture := finder.find(name, own, where)):
            faults.append(f"{where} names {quote(name)}, which is not there")
            continue
        label = (
            columns.label(row, where) if columns.labels else plain_name(Path(picture).parent.name)
        )
        if (earlier := labels.setdefault(own, {}).setdefault(picture, label)) != label:
            message = f"{where} calls {name} {quote(label)}, and an earlier line {quote(earlier)}"
            raise MachineError(message, "give each picture one label")
        if columns.group is not None:
            groups[picture] = _plain_label(row.cell(columns.group))
    about = Labelled(path, top.path, {}, faults, how=str(columns), groups=groups)
    if columns.headings and columns.group is not None:
        about = about._replace(grouped_by=columns.headings[columns.group])
    if columns.is_guess:
        about = about._replace(doubt="no column is called label")
    parts = {own: _labelled(about, found) for own, found in labels.items()}
    return {own: part for own, part in parts.items() if part.by_class}


def _plain_label(cell: str) -> str:
    """pandas writes whole numbers as 1.0 once a column has a gap, and the gap as NaN."""
    return "" if cell in ("nan", "NaN", "NULL") else re.sub(r"^(\d+)\.0+$", r"\1", plain_name(cell))


def tables_in(folder: Folder) -> list[Path]:
    """A contest's sample submission has made-up labels, and most text files are no tables."""
    tables = (path for path in folder.tables if "submission" not in path.name.lower())
    return [path for path in tables if suffix_of(path) != ".txt" or purpose_of(path.stem)]


def _rows(path: Path) -> list[_Row]:
    text = decode(read_bytes(path), _CODE_PAGES)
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


def _columns(
    path: Path,
    rows: list[_Row],
    is_picture: Callable[[str], bool],
    chosen: ColumnChoices,
    may_only_list: bool,
) -> _Columns:
    first = rows[0].cells if rows else []
    tried = rows[:: len(rows) // _ROWS_TRIED + 1] + rows[1:2]
    found = [sum(is_picture(row.cell(n)) for row in tried) for n in range(len(first))]
    if not any(found):
        hint = "put the pictures in its folder, and name each by its path from there"
        raise UnrelatedTableError(f"no column of {path} names a picture that is there", hint)
    # Where pictures are called 0.jpg and 1.jpg, the labels look like their names too.
    label, group = (_named(first, name) for name in (chosen.label_column, chosen.group_column))
    if chosen.label_column and label is None:
        name = chosen.label_column
        hint = did_you_mean(name, first) or f"its first line has {few(map(quote, first), 9)}"
        raise MachineError(f"label-column is {quote(name)}, but {path} has no such column", hint)
    found = [0 if n == label else number for n, number in enumerate(found)]
    files = [n for n in range(len(first)) if 2 * found[n] > max(found)] or [0]
    named = _headed(first, _FILE_HEADINGS, files)
    file = max(named or files, key=lambda n: (len({row.cell(n) for row in rows}), found[n]))
    others = [n for n in range(len(first)) if n != file]
    has_headings = not (suffix_of(first[file]) in PICTURE_SUFFIXES or is_picture(first[file]))
    values = {n: {row.cell(n) for row in rows[has_headings:]} for n in others}
    splits = _headed(first, _SPLIT_HEADINGS, others) if has_headings else []
    splits += [n for n in others if len(values[n]) > 1 and all(map(purpose_of, values[n]))]
    split = next((n for n in splits if n not in (label, group)), None)
    others = [n for n in others if n != split]
    if not has_headings:
        after = [n for n in others if n > file][:1] or others[-1:]
        # Tiny ImageNet's boxes follow its labels, which are no numbers.
        is_guess = len(others) > 1 and all(map(str.isdecimal, values[after[0]]))
        return _Columns(file, after, split, None, is_guess)
    others = [n for n in others if first[n] and n != group]  # pandas leaves its index unnamed.
    # Beside only the files, such a column is more likely their label.
    if not chosen.group_column and (len(others) > 1 or may_only_list):
        group = next(iter(_headed(first, _GROUP_HEADINGS, [n for n in others if n != label])), None)
    rest = [n for n in others if n != group]
    if label is not None:
        return _Columns(file, [label], split, first, group=group)
    is_by_elimination, others = rest != others, rest
    are_marks = all({*map(_plain_label, values[n])} <= {"0", "1"} for n in others)
    if len(others) > 1 and are_marks and not _headed(first, _LABEL_HEADINGS[:2], others):
        return _Columns(file, others, split, first, group=group)
    headed = _headed(first, _LABEL_HEADINGS, others)
    if len(labels := headed or others) > 1:
        if may_only_list and group is not None:
            return _Columns(file, [], split, first, group=group)
        choice = listing([quote(first[n]) for n in labels[:6]])
        raise MachineError(f"{path} does not say which of {choice} is the label", _FORM)
    is_number = bool(labels) and all(map(str.isdecimal, values[labels[0]]))
    is_odd = is_number and not {"0", "1"} & values[labels[0]]
    return _Columns(file, labels, split, first, not headed and (is_odd or is_by_elimination), group)


def _named(headings: list[str], name: str | None) -> int | None:
    """The column of this name, whatever its case and punctuation if none has it exactly."""
    exact = [n for n, heading in enumerate(headings) if heading == name]
    loose = [n for n, heading in enumerate(headings) if name and _plain(heading) == _plain(name)]
    return next(iter(exact or loose), None)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _headed(headings: list[str], patterns: tuple[str, ...], among: list[int]) -> list[int]:
    plain = [*map(_plain, headings)]
    matching = ([n for n in among if re.fullmatch(pattern, plain[n])] for pattern in patterns)
    return next(filter(None, matching), [])


def _purpose(where: str, word: str) -> Purpose:
    is_valid = {"true": Purpose.VALIDATION, "false": Purpose.TRAINING}  # As fastai writes it.
    if purpose := purpose_of(word) or is_valid.get(word.lower()):
        return purpose
    raise MachineError(f"{where} has the split {quote(word)}", "write train, val or test")


def _labelled(about: Labelled, labels: dict[str, str]) -> Labelled:
    by_class: dict[str, list[str]] = {}
    for picture in sorted(labels, key=plain_name):
        by_class.setdefault(labels[picture], []).append(picture)
    unlabelled = by_class.pop("", [])
    # Classes that are numbers keep their order, so that label 10 is class 10.
    names = sorted(by_class, key=int if all(map(str.isdecimal, by_class)) else None)
    return about._replace(by_class={name: by_class[name] for name in names}, unlabelled=unlabelled)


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
