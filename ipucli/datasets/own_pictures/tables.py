"""Pictures with their classes, as a CSV file of file names and labels gives them."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path
from typing import Callable, NamedTuple

from ipucli.core.errors import MachineError
from ipucli.core.text import decode, listing, quote
from ipucli.datasets.faults import read_bytes
from ipucli.datasets.own_pictures.finder import PictureFinder
from ipucli.datasets.own_pictures.labelled import Labelled
from ipucli.datasets.own_pictures.listing import PICTURE_SUFFIXES, Folder, plain_name, suffix_of
from ipucli.datasets.own_pictures.purposes import Purpose, purpose_of

# Headings, without case or punctuation. The first pattern that any heading matches decides.
_FILE_HEADINGS = (".*(file|path|fname).*", ".*(image|img|picture|photo).*", "id|name")
_LABEL_HEADINGS = ("labels?", "class(name)?|category|target", "(label|class|category).*")
_SPLIT_HEADINGS = ("split|(sub|data)?set|isvalid",)
_ROWS_TRIED = 20
_FORM = "give it the columns file and label, and if you like, split"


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

    def label(self, row: _Row, where: str) -> str:
        if self.headings and len(self.labels) > 1:
            marked = [self.headings[n] for n in self.labels if _plain_label(row.cell(n)) == "1"]
            if len(marked) > 1:
                message = (
                    f"{where} gives its picture both {quote(marked[0])} and {quote(marked[1])}"
                )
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
    path: Path, top: Folder, purpose: Purpose, *, may_only_list: bool = False
) -> dict[Purpose, Labelled]:
    """A row has the table's `purpose` unless it names its own. Files are sought under `top`.

    If it `may_only_list` files, each one's class is then its folder.
    """
    rows, finder = _rows(path), PictureFinder(path, top)
    columns = _columns(path, rows, lambda name: bool(finder.matches(name)))
    if not (columns.labels or may_only_list):
        raise MachineError(f"{path} does not say what is the label", _FORM)
    body = rows[bool(columns.headings) :]
    # A table such as labels.csv may cover every split, unless their files share names.
    covers_all = columns.split is None and not purpose_of(path.stem)
    covers_all = covers_all and all(len(finder.matches(r.cell(columns.file))) < 2 for r in body)
    labels: dict[Purpose, dict[str, str]] = {}
    faults = []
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
    about = Labelled(path, top.path, {}, faults, how=str(columns))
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
        raise UnrelatedTableError(f"no column of {path} names a picture that is there", hint)
    # Where pictures are called 0.jpg and 1.jpg, the labels look like their names too.
    files = [n for n in range(len(first)) if 2 * found[n] > max(found)]
    named = _headed(first, _FILE_HEADINGS, files)
    file = max(named or files, key=lambda n: (len({row.cell(n) for row in rows}), found[n]))
    others = [n for n in range(len(first)) if n != file]
    has_headings = not (suffix_of(first[file]) in PICTURE_SUFFIXES or is_picture(first[file]))
    values = {n: {row.cell(n) for row in rows[has_headings:]} for n in others}
    splits = _headed(first, _SPLIT_HEADINGS, others) if has_headings else []
    splits += [n for n in others if len(values[n]) > 1 and all(map(purpose_of, values[n]))]
    split = next(iter(splits), None)
    others = [n for n in others if n != split]
    if not has_headings:
        after = [n for n in others if n > file][:1] or others[-1:]
        # Tiny ImageNet's boxes follow its labels, which are no numbers.
        is_guess = len(others) > 1 and all(map(str.isdecimal, values[after[0]]))
        return _Columns(file, after, split, None, is_guess)
    others = [n for n in others if first[n]]  # pandas leaves its index unnamed.
    are_marks = all({*map(_plain_label, values[n])} <= {"0", "1"} for n in others)
    if len(others) > 1 and are_marks and not _headed(first, _LABEL_HEADINGS[:2], others):
        return _Columns(file, others, split, first)
    headed = _headed(first, _LABEL_HEADINGS, others)
    if len(labels := headed or others) > 1:
        choice = listing([quote(first[n]) for n in labels[:6]])
        raise MachineError(f"{path} does not say which of {choice} is the label", _FORM)
    is_number = bool(labels) and all(map(str.isdecimal, values[labels[0]]))
    is_guess = not headed and is_number and not {"0", "1"} & values[labels[0]]
    return _Columns(file, labels, split, first, is_guess)


def _headed(headings: list[str], patterns: tuple[str, ...], among: list[int]) -> list[int]:
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in headings]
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
