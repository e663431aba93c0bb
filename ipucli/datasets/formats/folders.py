"""A user's own pictures, with a folder for each class."""

from __future__ import annotations

import contextlib
import json
import os
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

import numpy as np

from ipucli.core.errors import MachineError
from ipucli.core.words import quote
from ipucli.datasets import pictures
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.samples import PictureFiles, SplitContents
from ipucli.storage.atomic import replace_file
from ipucli.storage.cache import OnProgress, cache_folder, fingerprint

_SUFFIXES = (
    "", ".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff",
    ".ppm", ".pgm", ".heic", ".heif", ".avif",
)  # fmt: skip
# The stronger first: where there is a val/ and a test/, the test is not for validation.
_SPLIT_NAMES = (
    (Split.TRAIN, "train(ing)?"), (Split.VALIDATION, "val(id(ation)?)?"),
    (Split.VALIDATION, "test(ing)?"),
)  # fmt: skip
_LITTER = (".", "__MACOSX", "@eaDir", "$RECYCLE")
_DEFAULT_SHARE = 0.1


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    if folder is None:
        hint = "set dataset-path to the folder that holds train/ and val/, or the classes' folders"
        raise MachineError("dataset is folder, but no dataset-path says which", hint)
    inside = _splits_in(folder)
    training, held_out = inside.get(Split.TRAIN, folder), inside.get(Split.VALIDATION)
    if training == folder and not dataset.class_names:
        held_out = None  # Among the classes, "test" is only one more.
    place = held_out if held_out and split is Split.VALIDATION else training
    by_class = {
        name: sorted(_pictures_in(path), key=_key) for name, path in _folders_in(place).items()
    }
    by_class = {name: paths for name, paths in by_class.items() if paths}
    names = dataset.class_names or tuple(
        _classes_in(training, by_class if place == training else None)
    )
    if len(names) < 2 or not by_class:
        hint = "put each class's pictures in a folder of its own, as in train/cat and train/dog"
        raise MachineError(f"{place} does not have folders of pictures for two classes", hint)
    if strange := [name for name in by_class if name not in names]:
        message = f"{place} has the class {quote(strange[0])}, which training does not"
        raise MachineError(message, "rename its folder, or move it away")

    faults = _faults([path for paths in by_class.values() for path in paths], progress)
    paths: list[str] = []
    labels: list[int] = []
    skipped = []
    for name, own in by_class.items():
        sound = [path for path in own if path not in faults]
        if not held_out:
            sound = _share(sound, place, dataset, split)
        paths += sound
        labels += [names.index(name)] * len(sound)
        skipped += [f"{path} {faults[path]}" for path in own if path in faults]
    if not paths:
        hint = "add pictures, change validation-split, or set validation: false"
        raise MachineError(f"{place} has no {split.value} picture that can be read", hint)
    return SplitContents(PictureFiles(paths, np.array(labels)), folder, names, skipped)


def _key(name: str) -> str:
    """macOS stores accents apart from their letters, and others do not."""
    return unicodedata.normalize("NFC", name)


def _folders_in(folder: Path) -> dict[str, Path]:
    found = {_key(path.name): path for path in folder.glob("*") if path.is_dir()}
    return {name: found[name] for name in sorted(found) if not name.startswith(_LITTER)}


def _splits_in(folder: Path) -> dict[Split, Path]:
    """Beside other classes, a "train" or a "valid" with no folders in it is one more class."""
    inside = _folders_in(folder)
    named = [
        (split, path)
        for split, word in _SPLIT_NAMES
        for name, path in inside.items()
        if re.fullmatch(rf"{word}([ _-]?(set|data|images))?", name, re.IGNORECASE)
    ]
    has_only_splits = len(named) == len(inside)
    return {split: path for split, path in named[::-1] if has_only_splits or _folders_in(path)}


def _classes_in(folder: Path, known: dict[str, list[str]] | None) -> list[str]:
    return [*(known or (n for n, path in _folders_in(folder).items() if any(_pictures_in(path))))]


def _pictures_in(folder: Path) -> Iterator[str]:
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(_LITTER)]
        for name in names:
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in _SUFFIXES:  # noqa: PTH122
                yield f"{place}/{name}"


def _share(paths: list[str], root: Path, dataset: Dataset, split: Split) -> list[str]:
    """The same pictures are held out on any machine, and for any run with this split-seed."""
    share = _DEFAULT_SHARE if dataset.validation_split is None else dataset.validation_split
    start = len(str(root)) + 1
    drawn = sorted(paths, key=lambda path: fingerprint(dataset.split_seed, _key(path[start:])))
    held = set(drawn[: min(max(share > 0, round(share * len(paths))), len(paths) - 1)])
    return [path for path in paths if (path in held) == (split is Split.VALIDATION)]


def _faults(paths: list[str], progress: OnProgress) -> dict[str, str]:
    """Every picture is decoded once, so that none fails later. The result is cached."""

    def version(path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            return (about := Path(path).stat()).st_size, about.st_ctime_ns
        return None

    cached = cache_folder("indexes") / fingerprint(Path.cwd(), paths, [*map(version, paths)])
    with contextlib.suppress(OSError, ValueError):
        again = {path: pictures.fault_of(Path(path)) for path in json.loads(cached.read_bytes())}
        return {path: fault for path, fault in again.items() if fault}  # A disk's may have passed.
    faults = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), 1000):
            part = paths[start : start + 1000]
            found = pool.map(pictures.fault_of, map(Path, part))
            faults.update({path: fault for path, fault in zip(part, found) if fault})
            progress("checking pictures", start + len(part), len(paths))
    with contextlib.suppress(OSError, MachineError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        replace_file(cached, json.dumps(faults).encode())
    return faults
