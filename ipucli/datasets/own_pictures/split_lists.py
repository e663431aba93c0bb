"""What tables say of pictures that already lie in a folder for each class."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding
from ipucli.datasets.own_pictures.labelled import Labelled
from ipucli.datasets.own_pictures.listing import Folder, suffix_of
from ipucli.datasets.own_pictures.purposes import Purpose, purpose_of
from ipucli.datasets.own_pictures.remarks import remark
from ipucli.datasets.own_pictures.tables import UnrelatedTableError, read_table, tables_in


def consult_tables(
    by_folder: Labelled, outermost: Folder, top: Folder
) -> tuple[dict[Purpose, Labelled], list[Finding]]:
    """Take the splits from tables that list them. The folders always give the classes.

    A table that groups the pictures otherwise gets a warning, since the folders may be no classes.
    """
    folder_of = {path: name for name, paths in by_folder.by_class.items() for path in paths}
    listed: dict[Purpose, Labelled] = {}
    said = []
    for table in _tables_between(outermost, top):
        purpose = purpose_of(table.stem) or Purpose.TRAINING
        try:
            parts = read_table(table, outermost, purpose, may_only_list=True)
        except UnrelatedTableError:
            continue
        except MachineError as error:
            message = f"the classes are the folders of {by_folder.place}, since {error.message}"
            said.append(remark("doubtful-classes", message, error.hint, is_mild=True))
            continue
        pairs = {
            (folder_of[path], label)
            for part in parts.values()
            for label, paths in part.by_class.items()
            for path in paths
            if path in folder_of
        }
        if all(len({pair[side] for pair in pairs}) == len(pairs) for side in (0, 1)):
            own = {purpose: _only(by_folder, part) for purpose, part in parts.items()}
            listed = {**{purpose: part for purpose, part in own.items() if part.by_class}, **listed}
        elif suffix_of(table) != ".txt":
            message = f"the classes are the folders of {by_folder.place}, but {table} has others"
            said.append(
                remark("doubtful-classes", message, f"to use those, set dataset-path: {table}")
            )
    is_split = Purpose.TRAINING in listed and listed.keys() & {Purpose.VALIDATION, Purpose.TEST}
    return (listed if is_split else {Purpose.TRAINING: by_folder}), said


def _tables_between(outermost: Folder, top: Folder) -> Iterator[Path]:
    """Those beside the classes or further out, and in folders there that hold no pictures."""
    yield from tables_in(outermost)
    for folder in outermost.entries.folders:
        if folder.path in (top.path, *top.path.parents):
            yield from _tables_between(folder, top)
        elif folder not in outermost.picture_folders:
            yield from (path for path in tables_in(folder) if purpose_of(path.stem))


def _only(by_folder: Labelled, part: Labelled) -> Labelled:
    wanted = set(part.paths)
    kept = {name: [p for p in own if p in wanted] for name, own in by_folder.by_class.items()}
    return by_folder._replace(
        place=part.place,
        by_class={name: paths for name, paths in kept.items() if paths},
        faults=[*by_folder.faults, *part.faults],
        how="the files' folders",
    )
