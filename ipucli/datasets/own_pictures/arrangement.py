"""Decides which folder or table is which split."""

from __future__ import annotations

from pathlib import Path
from typing import Collection, Dict, NamedTuple

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding
from ipucli.core.text import few
from ipucli.datasets.own_pictures import remarks
from ipucli.datasets.own_pictures.labelled import Labelled, label_by_folder, label_by_name
from ipucli.datasets.own_pictures.levels import has_classes, split_folders, unwrapped
from ipucli.datasets.own_pictures.listing import Folder
from ipucli.datasets.own_pictures.purposes import Purpose, purpose_of
from ipucli.datasets.own_pictures.split_lists import consult_tables
from ipucli.datasets.own_pictures.tables import read_table, tables_in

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
        top = Folder(path.parent)
        return _arrangement(read_table(path, top, Purpose.TRAINING), top, [])
    outermost = Folder(path)
    top = unwrapped(outermost, classes)
    splits = split_folders(top, classes)
    if not splits and has_classes(top, classes):
        parts, said = consult_tables(label_by_folder(top), outermost, top)
        return _arrangement(parts, top, [*remarks.same_inner_folders(top), *said])
    parts = {}
    for purpose, folder in splits:
        known = classes or (parts[Purpose.TRAINING].by_class if Purpose.TRAINING in parts else ())
        if purpose not in parts and has_classes(inner := unwrapped(folder, known), known):
            parts[purpose] = label_by_folder(inner)
    said = []
    if Purpose.TRAINING in parts:
        listed, said = consult_tables(parts[Purpose.TRAINING], top, top)
        parts = {**listed, **parts} if len(parts) > 1 else listed
    faults = _add_tables(parts, top, splits)
    if not parts and Purpose.TRAINING not in faults:
        parts = _by_names(splits or [(Purpose.TRAINING, top)], classes)
    if not parts or (Purpose.TRAINING not in parts and not classes):
        raise faults.get(Purpose.TRAINING) or remarks.no_classes(top, splits, classes)
    found = _arrangement(parts, top, said)
    if splits:
        said += remarks.left_out(top, found.training, found.validation, parts, faults)
    said += (remarks.remark("unreadable-picture", fault) for fault in top.entries.faults.values())
    return found


def _arrangement(parts: Parts, top: Folder, said: list[Finding]) -> Arrangement:
    validation = parts.get(Purpose.VALIDATION) or parts.get(Purpose.TEST)
    training = parts.get(Purpose.TRAINING)
    if not (validation or training):
        raise MachineError(f"{top.path} gives no picture a class", "fill in the labels")
    if training and training.how:
        training = training._replace(unlabelled=[*training.unlabelled, *_unlisted(top, parts)])
    said += remarks.doubted_labels(training, validation)
    return Arrangement(training, validation, validation is parts.get(Purpose.TEST, ()), said)


def _unlisted(top: Folder, parts: Parts) -> list[str]:
    """The pictures that lie beside the training ones, and that no table names."""
    listed = {path for part in parts.values() for path in (*part.paths, *part.unlabelled)}
    beside = {Path(path).parent for path in parts[Purpose.TRAINING].paths}
    others = (path for path in top.pictures() if path not in listed and Path(path).suffix)
    return [path for path in others if Path(path).parent in beside]


def _by_names(folders: list[tuple[Purpose, Folder]], classes: Collection[str]) -> Parts:
    parts: Parts = {}
    for purpose, folder in folders:
        folder = unwrapped(folder, classes)
        while len(folder.picture_folders) == 1 and not folder.loose_pictures:
            (folder,) = folder.picture_folders
        if part := label_by_name(folder):
            parts.setdefault(purpose, part)
    return parts


def _add_tables(
    parts: Parts, top: Folder, splits: list[tuple[Purpose, Folder]]
) -> dict[Purpose, MachineError]:
    """Fill in the splits that no folders gave, and return why a table could not."""
    tables = [(purpose_of(path.stem) or Purpose.TRAINING, path, top) for path in tables_in(top)]
    tables += [(purpose, path, each) for purpose, each in splits for path in tables_in(each)]
    faults: dict[Purpose, MachineError] = {}
    for wanted in (Purpose.TRAINING, Purpose.VALIDATION, Purpose.TEST):
        if wanted in parts:
            continue
        read = {}
        for _, path, folder in (each for each in tables if each[0] is wanted):
            try:
                read[path] = read_table(path, folder, wanted)
            except MachineError as error:
                faults.setdefault(wanted, error)
        is_needed = not (wanted is Purpose.TEST and Purpose.VALIDATION in parts)
        if len(read := {path: found for path, found in read.items() if found}) > 1 and is_needed:
            hint = "move the others away, or set dataset-path to the one that is meant"
            raise MachineError(f"{few(read)} each give the pictures' classes", hint)
        for found in read.values():
            parts.update({**found, **parts})
    return faults
