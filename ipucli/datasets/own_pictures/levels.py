"""Tells what a level of folders is: a wrapper, the splits, or the classes."""

from __future__ import annotations

from typing import Collection

from ipucli.datasets.own_pictures.listing import Folder
from ipucli.datasets.own_pictures.purposes import (
    Purpose,
    holds_annotations,
    is_plain_split_name,
    is_storage_name,
    purpose_of,
)
from ipucli.datasets.own_pictures.tables import tables_in


def unwrapped(folder: Folder, classes: Collection[str]) -> Folder:
    """Go down through folders that only wrap another, as archives do in train/train/cat."""
    while len(inside := _without_annotations(folder, classes)) == 1:
        (inner,) = inside
        is_labelled_here = tables_in(folder) and len(inner.picture_folders) < 2
        is_last = not (inner.picture_folders or tables_in(inner) or is_storage_name(inner.name))
        if inner.name in classes or is_labelled_here or is_last:
            break
        folder = inner
    return folder


def _without_annotations(folder: Folder, classes: Collection[str]) -> list[Folder]:
    return [f for f in folder.picture_folders if f.name in classes or not holds_annotations(f.name)]


def has_classes(folder: Folder, classes: Collection[str]) -> bool:
    """Whether its folders are classes, and not places such as images/ and masks/."""
    names = [each.name for each in folder.picture_folders]
    if any(name in classes for name in names):
        return True
    places = (is_storage_name(n) or holds_annotations(n) or purpose_of(n) for n in names)
    return len(names) > 1 and not (any(map(is_storage_name, names)) and all(places))


def split_folders(top: Folder, classes: Collection[str]) -> list[tuple[Purpose, Folder]]:
    """The folders that are splits, with training first. None if they are more likely classes."""
    folders = top.picture_folders
    named = [(purpose, each) for each in folders if (purpose := purpose_of(each.name))]
    named.sort(key=lambda pair: ([*Purpose].index(pair[0]), not is_plain_split_name(pair[1].name)))
    if all(each.name in classes for each in folders):
        return []
    training = [each for purpose, each in named if purpose is Purpose.TRAINING]
    plain = [each for _, each in named if is_plain_split_name(each.name)]
    with_classes = [each for _, each in named if has_classes(unwrapped(each, classes), classes)]
    if any(each in plain for each in with_classes):
        are_splits = bool(training or classes) or len(named) == len(folders)
    elif with_classes:
        are_splits = len(training) == 1 and 2 * len(named) >= len(folders)
    else:  # With loose pictures in them, tables may give the classes.
        are_splits = bool(training) and len(plain) >= min(2, len(folders))
    return named if are_splits else []
