"""Pictures with their classes, as their folders or their own names give them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple, Sequence

from ipucli.datasets.own_pictures.listing import Folder, plain_name

_CAMERA_NAMES = "img|image|dsc.?|pxl|photo|pic(ture)?|frame|scan|screenshot|train|val|test"


class Labelled(NamedTuple):
    """`place` is the folder or the table that gives the classes. The pictures lie under `root`.

    `faults` say of each file that was meant to be used why it cannot be. `unlabelled` are pictures
    with no class, and `ignored` are files that are no pictures. `how` says what in `place` gave
    the classes, if not its folders, and `doubt` why that may be the wrong thing.
    """

    place: Path
    root: Path
    by_class: dict[str, list[str]]
    faults: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    ignored: Sequence[Path] = ()
    how: str = ""
    doubt: str = ""

    @property
    def paths(self) -> list[str]:
        return [path for paths in self.by_class.values() for path in paths]


def class_folders(top: Folder) -> list[Folder]:
    """Its folders of pictures, but for one that holds the others again, as archives often do."""
    names = {folder.name for folder in top.picture_folders}

    def is_copy(folder: Folder) -> bool:
        others = names - {folder.name}
        return len(others) > 1 and {each.name for each in folder.picture_folders} == others

    return [folder for folder in top.picture_folders if not is_copy(folder)]


def label_by_name(folder: Folder) -> Labelled | None:
    """For loose pictures that are all named like cat.0.jpg or great_dane_12.jpg."""
    by_class: dict[str, list[str]] = {}
    for path in folder.loose_pictures:
        named = re.fullmatch(r"(\D+?)[._ -]\d+", plain_name(Path(path).stem))
        if not named or re.fullmatch(_CAMERA_NAMES, named[1].lower()):
            return None
        by_class.setdefault(named[1], []).append(path)
    if len(by_class) < 2 or min(map(len, by_class.values())) < 2:
        return None
    how, doubt = "the files' names", "there are no folders or tables of classes"
    return Labelled(folder.path, folder.path, dict(sorted(by_class.items())), how=how, doubt=doubt)


def label_by_folder(top: Folder) -> Labelled:
    by_class: dict[str, list[str]] = {}
    for folder in class_folders(top):  # Two spellings of one name are one class.
        by_class.setdefault(folder.name, []).extend(folder.pictures())
    return Labelled(
        top.path,
        top.path,
        {name: sorted(paths, key=plain_name) for name, paths in by_class.items()},
        [fault for entries in top.walk() for fault in entries.faults.values()],
        top.loose_pictures,
        [path for entries in top.walk() for path in entries.other_files],
    )
