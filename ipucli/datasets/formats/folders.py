"""A user's own pictures, with a folder for each class or a table of labels."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterator

import numpy as np

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.text import count, did_you_mean, quote
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.own_pictures.arrangement import Arrangement, arrange
from ipucli.datasets.own_pictures.doubts import doubts_about_pixels
from ipucli.datasets.own_pictures.examining import examine_all
from ipucli.datasets.own_pictures.labelled import Labelled
from ipucli.datasets.own_pictures.listing import plain_name
from ipucli.datasets.samples import PictureFiles, SplitContents
from ipucli.storage.cache import OnProgress, fingerprint

# As `validation_split`: where there are no splits, every picture is for validation.
EVERY_PICTURE = 1.0
_DEFAULT_SHARE = 0.1


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    if folder is None:
        hint = "set dataset-path to the folder that holds train/ and val/, or the classes' folders"
        raise MachineError("dataset is folder, but no dataset-path says which", hint)
    given = tuple(map(plain_name, dataset.class_names))
    found = arrange(folder, given)
    part = (found.validation if split is Split.VALIDATION else None) or found.training
    if part is None:
        raise MachineError(f"{folder} has no training pictures", "add a train/ folder")
    names = given or tuple((found.training or part).by_class)
    labels = _labels(part, names)
    share = _DEFAULT_SHARE if dataset.validation_split is None else dataset.validation_split
    is_share = not found.validation and share != EVERY_PICTURE

    examined = examine_all(folder, part.paths, progress)
    chosen: list[tuple[str, int]] = []
    for name, own in part.by_class.items():
        sound = [path for path in own if not examined[path].fault]
        if is_share:
            held = _held_out(sound, part.root, share, dataset.split_seed)
            sound = [path for path in sound if (path in held) == (split is Split.VALIDATION)]
        chosen += [(path, labels[name]) for path in sound]
    faults = [*part.faults, *(f"{p} {each.fault}" for p, each in examined.items() if each.fault)]
    if not chosen:
        message = f"{part.place} has no {split.value} picture that can be read"
        if all(each.fault for each in examined.values()):
            raise MachineError(f"{message}; the first, {faults[0]}")
        raise MachineError(
            message, "add pictures, change validation-split, or set validation: false"
        )

    paths = [path for path, _ in chosen]
    digests = [examined[path].digest for path in paths]
    is_held_out = is_share and split is Split.VALIDATION
    how = f", labelled by {part.how}" if part.how else ""
    return SplitContents(
        PictureFiles(paths, np.array([label for _, label in chosen]), digests, {}),
        folder,
        dataset.class_names or names,
        faults,
        f"held out of {part.place}" if is_held_out else f"in {part.place}{how}",
        is_share=not found.validation,
        remarks=[*found.remarks, *_remarks(dataset, found, part), *doubts_about_pixels(examined)],
        ignored=part.ignored,
    )


def _labels(part: Labelled, names: tuple[str, ...]) -> dict[str, int]:
    if len(names) < 2:
        hint = "a classifier needs pictures of two classes or more"
        raise MachineError(f"{part.place} has only the class {quote(names[0])}", hint)
    labels = {name: label for label, name in enumerate(names)}
    if not labels.keys() >= part.by_class.keys():
        labels = {**_published_labels(part, names), **labels}
    if strange := [name for name in part.by_class if name not in labels]:
        message = f"{part.place} has the class {quote(strange[0])}, which training does not"
        guess = did_you_mean(strange[0], names, least=0.75)
        raise MachineError(message, f"{guess} If so, rename it" if guess else "move it away")
    return labels


def _published_labels(part: Labelled, names: tuple[str, ...]) -> dict[str, int]:
    """ImageNet's folders are named by WordNet ids, which sort in the order of its labels."""
    are_ids = all(re.fullmatch(r"n\d{8}", name) for name in part.by_class)
    if are_ids and len(part.by_class) == len(names) == 1000:
        return {name: label for label, name in enumerate(sorted(part.by_class))}
    return {}


def _held_out(paths: list[str], root: Path, share: float, seed: int) -> set[str]:
    """The same pictures are held out on any machine, and for any run with this split-seed."""
    start = len(os.path.join(root, "")) if root.parts else 0  # noqa: PTH118
    drawn = sorted(paths, key=lambda path: fingerprint(seed, plain_name(path[start:])))
    return set(drawn[: min(max(share > 0, round(share * len(paths))), len(paths) - 1)])


def _remarks(dataset: Dataset, found: Arrangement, part: Labelled) -> Iterator[Finding]:
    if part.unlabelled:
        severity = (
            Severity.WARNING if 10 * len(part.unlabelled) > len(part.paths) else Severity.NOTE
        )
        pictures = count(len(part.unlabelled), "picture")
        message = f"{part.place} gives no class to {pictures}, such as {part.unlabelled[0]}"
        hint = "only pictures with a class are used"
        yield Finding("unlabelled-pictures", severity, message, hint, "dataset-path")
    if part is not found.validation:
        return
    if found.validates_on_test:
        message = f"the test pictures in {part.place} serve as validation, since there is no val"
        hint = "the best checkpoint is chosen on them; add a val/ to keep the test independent"
        yield Finding("test-as-validation", Severity.WARNING, message, hint, "dataset-path")
    if dataset.validation_split not in (None, EVERY_PICTURE):
        message = f"validation-split has no effect: validation is {part.place}"
        hint = "set validation-split: null"
        yield Finding("no-effect", Severity.WARNING, message, hint, "validation-split")
