"""What the user is told of a layout: what was left out, what is in doubt, or why none fits."""

from __future__ import annotations

from typing import Collection, Iterator, Mapping

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.text import count, few
from ipucli.datasets.own_pictures.labelled import Labelled, class_folders
from ipucli.datasets.own_pictures.levels import has_classes, unwrapped
from ipucli.datasets.own_pictures.listing import Folder
from ipucli.datasets.own_pictures.purposes import Purpose, purpose_of


def remark(rule: str, message: str, hint: str | None = None, *, is_mild: bool = False) -> Finding:
    severity = Severity.NOTE if is_mild else Severity.WARNING
    return Finding(rule, severity, message, hint, "dataset-path")


def no_classes(
    top: Folder, splits: list[tuple[Purpose, Folder]], classes: Collection[str]
) -> MachineError:
    place = unwrapped(splits[0][1], classes) if splits else top
    hint = "put each class's pictures in a folder of its own, as in train/cat and train/dog, or "
    hint += "add a CSV file with the columns file and label"
    others = [path for entries in top.walk() for path in entries.other_files]
    if splits and splits[0][0] is not Purpose.TRAINING:
        return MachineError(f"{top.path} has {splits[0][1].name}/, but no train/", hint)
    if fault := next(
        (fault for entries in place.walk() for fault in entries.faults.values()), None
    ):
        return MachineError(f"{place.path} does not have pictures of two classes: {fault}", hint)
    if others and not any(top.pictures()):
        hint = "unpack or export them as picture files, with a folder for each class"
        message = f"{top.path} has no picture file, only others such as {others[0].name}"
        return MachineError(message, hint)
    if len(place.picture_folders) > 1:
        names = few(folder.name for folder in place.picture_folders)
        message = f"in {place.path}, {names} do not sound like classes"
        return MachineError(message, f"if they are, list them in class-names; if not, {hint}")
    return MachineError(f"{place.path} does not have folders of pictures for two classes", hint)


def left_out(
    top: Folder,
    training: Labelled | None,
    validation: Labelled | None,
    labelled: Collection[Purpose],
    faults: Mapping[Purpose, MachineError],
) -> Iterator[Finding]:
    """Say why each folder that gives no picture to either split does not."""
    used = {path for part in (training, validation) if part for path in part.paths}
    for folder in (each for each in top.picture_folders if used.isdisjoint(each.pictures())):
        purpose, hint = purpose_of(folder.name), None
        if purpose is None:
            why = "its name is no split's"
            hint = f"if the folders of {top.path} are the classes, list them in class-names"
        elif purpose in faults and purpose not in labelled:
            why, hint = faults[purpose].message, faults[purpose].hint
        elif purpose is Purpose.PREDICTION or not (
            purpose in labelled or has_classes(unwrapped(folder, ()), ())
        ):
            why = "its pictures have no classes"
            why += "" if validation else ", so validation is held out of training"
        else:
            taken = training if purpose is Purpose.TRAINING else validation
            why = f"{taken.place if taken else 'another'} is used in its place"
        is_usual = purpose in (Purpose.TEST, Purpose.PREDICTION)
        pictures = count(sum(1 for _ in folder.pictures()), "picture")
        message = f"{folder.path} is left out, with {pictures}: {why}"
        yield remark("folder-left-out", message, hint, is_mild=is_usual)


def same_inner_folders(top: Folder) -> Iterator[Finding]:
    """In fold1/cat and fold2/cat, or cat/train and dog/train, one level is not the classes."""
    classes = class_folders(top)
    for copy in (folder for folder in top.picture_folders if folder not in classes):
        message = f"{copy.path} is left out: it holds the other folders' classes again"
        yield remark("folder-left-out", message, is_mild=True)
    inner = [{each.name for each in folder.picture_folders} for folder in classes]
    loose = any(folder.loose_pictures for folder in classes)
    if len(inner) > 1 and len(shared := set.intersection(*inner)) > 1 and not loose:
        names = few(folder.name for folder in classes)
        message = f"{names} are taken for the classes, but each holds {few(sorted(shared))}"
        hint = "if either are splits, arrange the pictures as train/CLASS and val/CLASS"
        yield remark("doubtful-classes", message, hint)


def doubted_labels(*parts: Labelled | None) -> Iterator[Finding]:
    if part := next((each for each in parts if each and each.doubt), None):
        message = f"in {part.place}, {part.doubt}, so {part.how} gave the classes: "
        hint = "if they are wrong, give a CSV file with the columns file and label"
        yield remark("doubtful-classes", message + few(part.by_class), hint)
