"""Pictures with their classes, as the folders that they lie in give them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence

from ipucli.datasets.own_pictures.listing import Folder, plain_name


class Labelled(NamedTuple):
    """`place` is the folder or the table that gives the classes. The pictures lie under `root`.

    `faults` say of each file that was meant to be used why it cannot be. `unlabelled` are pictures
    with no class, and `ignored` are files that are no pictures.
    """

    place: Path
    root: Path
    by_class: dict[str, list[str]]
    faults: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    ignored: Sequence[Path] = ()

    @property
    def paths(self) -> list[str]:
        return [path for paths in self.by_class.values() for path in paths]


def label_by_folder(top: Folder) -> Labelled:
    by_class: dict[str, list[str]] = {}
    for folder in top.picture_folders:  # Two spellings of one name are one class.
        by_class.setdefault(folder.name, []).extend(folder.pictures())
    return Labelled(
        top.path,
        top.path,
        {name: sorted(paths, key=plain_name) for name, paths in by_class.items()},
        [fault for entries in top.walk() for fault in entries.faults],
        top.loose_pictures,
        [path for entries in top.walk() for path in entries.other_files],
    )
