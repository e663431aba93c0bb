"""Decides which folder or table is which split. What it leaves out, or doubts, it says."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Collection, Dict, Iterator, NamedTuple

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.words import count, few
from ipucli.datasets.own_pictures.labelled import Labelled, label_by_folder
from ipucli.datasets.own_pictures.listing import Folder, suffix_of
from ipucli.datasets.own_pictures.purposes import Purpose, is_plain_split_name, purpose_of
from ipucli.datasets.own_pictures.tables import read_table

Parts = Dict[Purpose, Labelled]


class Arrangement(NamedTuple):
    """Without `validation`, a share of `training` can be held out. One of the two is there."""

    training: Labelled | None
    validation: Labelled | None
    validates_on_test: bool
    remarks: list[Finding]


def arrange(path: Path, classes: Collection[str]) -> Arrangement:
    """`path` is a folder or a table. Known `classes` settle whether a name is a class's."""
    if path.is_file():
        return _arrangement(read_table(path, Folder(path.parent), Purpose.TRAINING), path, [])
    top = _unwrapped(Folder(path), classes)
    splits = _split_folders(top, classes)
    parts: Parts = {}
    if not splits and _has_classes(top, classes):
        parts[Purpose.TRAINING] = label_by_folder(top)
        remarks = [*_same_inner_folders(top), *_unused_tables(top, parts)]
        return _arrangement(parts, path, remarks)
    for purpose, folder in splits:
        known = classes or (parts[Purpose.TRAINING].by_class if Purpose.TRAINING in parts else ())
        if purpose not in parts and _has_classes(inner := _unwrapped(folder, known), known):
            parts[purpose] = label_by_folder(inner)
    remarks = [*_unused_tables(top, parts)]
    faults = _add_tables(parts, top, splits)
    if not parts or (Purpose.TRAINING not in parts and not classes):
        raise faults.get(Purpose.TRAINING) or _no_classes(top, splits, classes)
    found = _arrangement(parts, path, remarks)
    remarks += _left_out(top, found, parts, faults) if splits else ()
    remarks += (_remark("unreadable-picture", fault) for fault in top.entries.faults)
    return found


def _arrangement(parts: Parts, path: Path, remarks: list[Finding]) -> Arrangement:
    validation = parts.get(Purpose.VALIDATION) or parts.get(Purpose.TEST)
    if not (validation or Purpose.TRAINING in parts):
        raise MachineError(f"{path} gives no picture a class", "fill in the labels")
    return Arrangement(
        parts.get(Purpose.TRAINING), validation, validation is parts.get(Purpose.TEST, ()), remarks
    )


def _unwrapped(folder: Folder, classes: Collection[str]) -> Folder:
    """Archives unpack into a folder of their own, as in train/train/cat."""
    while len(folder.picture_folders) == 1 and not _is_labelled_here(folder, classes):
        (inner,) = folder.picture_folders
        if not (inner.picture_folders or _tables_in(inner)):
            break
        folder = inner
    return folder


def _is_labelled_here(folder: Folder, classes: Collection[str]) -> bool:
    (inner,) = folder.picture_folders
    return inner.name in classes or bool(_tables_in(folder) and len(inner.picture_folders) < 2)


def _has_classes(folder: Folder, classes: Collection[str]) -> bool:
    return len(folder.picture_folders) > 1 or any(f.name in classes for f in folder.picture_folders)


def _split_folders(top: Folder, classes: Collection[str]) -> list[tuple[Purpose, Folder]]:
    """Training first, and plain names before others. None if they are more likely classes."""
    folders = top.picture_folders
    named = [(purpose, each) for each in folders if (purpose := purpose_of(each.name))]
    named.sort(key=lambda pair: ([*Purpose].index(pair[0]), not is_plain_split_name(pair[1].name)))
    if all(each.name in classes for each in folders):
        return []
    training = [each for purpose, each in named if purpose is Purpose.TRAINING]
    plain = [each for _, each in named if is_plain_split_name(each.name)]
    with_classes = [each for _, each in named if _has_classes(_unwrapped(each, classes), classes)]
    if any(each in plain for each in with_classes):
        are_splits = bool(training or classes) or len(named) == len(folders)
    elif with_classes:
        are_splits = len(training) == 1 and 2 * len(named) >= len(folders)
    else:  # With loose pictures in them, tables may give the classes.
        are_splits = bool(training) and len(plain) >= min(2, len(folders))
    return named if are_splits else []


def _tables_in(folder: Folder) -> list[Path]:
    """A contest's sample submission has made-up labels, and most text files are no tables."""
    tables = (path for path in folder.tables if "submission" not in path.name.lower())
    return [path for path in tables if suffix_of(path) != ".txt" or purpose_of(path.stem)]


def _add_tables(
    parts: Parts, top: Folder, splits: list[tuple[Purpose, Folder]]
) -> dict[Purpose, MachineError]:
    """Fill in the splits that no folders gave, and return why a table could not."""
    tables = [(purpose_of(path.stem) or Purpose.TRAINING, path, top) for path in _tables_in(top)]
    tables += [(purpose, path, each) for purpose, each in splits for path in _tables_in(each)]
    faults: dict[Purpose, MachineError] = {}
    for wanted in (Purpose.TRAINING, Purpose.VALIDATION, Purpose.TEST):
        if wanted in parts or (wanted is Purpose.TEST and Purpose.VALIDATION in parts):
            continue
        read = {}
        for _, path, folder in (each for each in tables if each[0] is wanted):
            try:
                read[path] = read_table(path, folder, wanted)
            except MachineError as error:
                faults.setdefault(wanted, error)
        if len(read := {path: found for path, found in read.items() if found}) > 1:
            hint = "move the others away, or set dataset-path to the one that is meant"
            raise MachineError(f"{few(read)} each give the pictures' classes", hint)
        for found in read.values():
            parts.update({**found, **parts})
    return faults


def _no_classes(
    top: Folder, splits: list[tuple[Purpose, Folder]], classes: Collection[str]
) -> MachineError:
    place = _unwrapped(splits[0][1], classes) if splits else top
    hint = "put each class's pictures in a folder of its own, as in train/cat and train/dog, or "
    hint += "add a CSV file with the columns file and label"
    others = [path for entries in top.walk() for path in entries.other_files]
    if splits and splits[0][0] is not Purpose.TRAINING:
        return MachineError(f"{top.path} has {splits[0][1].name}/, but no train/", hint)
    if fault := next((fault for entries in place.walk() for fault in entries.faults), None):
        return MachineError(f"{place.path} does not have pictures of two classes: {fault}", hint)
    if others and not any(top.pictures()):
        hint = "unpack or export them as picture files, with a folder for each class"
        message = f"{top.path} has no picture file, only others such as {others[0].name}"
        return MachineError(message, hint)
    return MachineError(f"{place.path} does not have folders of pictures for two classes", hint)


def _left_out(
    top: Folder, found: Arrangement, parts: Parts, faults: dict[Purpose, MachineError]
) -> Iterator[Finding]:
    used = {path for part in (found.training, found.validation) if part for path in part.paths}
    for folder in (each for each in top.picture_folders if used.isdisjoint(each.pictures())):
        purpose, hint = purpose_of(folder.name), None
        if purpose is None:
            why = "its name is no split's"
            hint = f"if the folders of {top.path} are the classes, list them in class-names"
        elif purpose in faults and purpose not in parts:
            why, hint = faults[purpose].message, faults[purpose].hint
        elif purpose is Purpose.PREDICTION or not _has_classes(_unwrapped(folder, ()), ()):
            why = "its pictures have no classes"
            why += "" if found.validation else ", so validation is held out of training"
        else:
            taken = found.training if purpose is Purpose.TRAINING else found.validation
            why = f"{taken.place if taken else 'another'} is used in its place"
        is_usual = purpose in (Purpose.TEST, Purpose.PREDICTION)
        pictures = count(sum(1 for _ in folder.pictures()), "picture")
        message = f"{folder.path} is left out, with {pictures}: {why}"
        yield _remark("folder-left-out", message, hint, is_mild=is_usual)


def _same_inner_folders(top: Folder) -> Iterator[Finding]:
    """In fold1/cat and fold2/cat, or cat/train and dog/train, one level is not the classes."""
    inner = [{each.name for each in folder.picture_folders} for folder in top.picture_folders]
    loose = any(folder.loose_pictures for folder in top.picture_folders)
    if len(inner) > 1 and len(shared := set.intersection(*inner)) > 1 and not loose:
        names = few(folder.name for folder in top.picture_folders)
        message = f"{names} are taken for the classes, but each holds {few(sorted(shared))}"
        hint = "if either are splits, arrange the pictures as train/CLASS and val/CLASS"
        yield _remark("doubtful-classes", message, hint)


def _unused_tables(top: Folder, parts: Parts) -> Iterator[Finding]:
    """Folders win over a table. If it groups the pictures otherwise, they may be no classes."""
    if not (training := parts.get(Purpose.TRAINING)):
        return
    folder_of = {path: name for name, paths in training.by_class.items() for path in paths}
    for table in (path for path in _tables_in(top) if suffix_of(path) != ".txt"):
        with contextlib.suppress(MachineError):
            pairs = {
                (folder_of[path], label)
                for part in read_table(table, top, Purpose.TRAINING).values()
                for label, paths in part.by_class.items()
                for path in paths
                if path in folder_of
            }
            if any(len({pair[side] for pair in pairs}) < len(pairs) for side in (0, 1)):
                message = f"the classes are the folders of {training.place}, but {table} has others"
                yield _remark(
                    "doubtful-classes", message, f"to use those, set dataset-path: {table}"
                )


def _remark(rule: str, message: str, hint: str | None = None, *, is_mild: bool = False) -> Finding:
    severity = Severity.NOTE if is_mild else Severity.WARNING
    return Finding(rule, severity, message, hint, "dataset-path")
