"""Finds a split and checks it, so that bad data fails before anything is compiled."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple, Union

import numpy as np

from ipucli.core.errors import MachineError
from ipucli.datasets import cifar, digits, downloads, folders, idx, imagenet, tfds
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.images import Images, MissingError
from ipucli.storage.cache import OnProgress, cache_folder, one_at_a_time, silently

# A split: in memory, as records on disk, or as picture files.
Samples = Union[Images, imagenet.Records, folders.Files]

_IN_MEMORY = {"idx": idx.read, "cifar": cifar.read, "digits": digits.read}
_DISTINCT_SYNTHETIC_IMAGES = 256


class Download(NamedTuple):
    """Leave to fetch a data set that is missing, and how long to wait for another who does."""

    mirror: str | None
    most_seconds: float


def load(
    dataset: Dataset,
    folder: Path | None,
    split: Split,
    download: Download | None = None,
    progress: OnProgress = silently,
) -> Samples:
    """`folder` is None where the user named none."""
    if download and dataset.name in downloads.SOURCES:
        home = folder or cache_folder("datasets")
        with one_at_a_time(home, download.most_seconds):
            try:
                return load(dataset, folder, split)
            except MissingError:
                downloads.download(dataset.name, home / dataset.name, download.mirror, progress)
    if folder and dataset.layout != "digits" and not os.path.isdir(folder):  # noqa: PTH112
        hint = f"set dataset-path to the folder that holds {dataset.name}"
        raise MachineError(f"dataset-path: there is no folder {folder}", hint)
    if dataset.layout == "tfrecord":
        return imagenet.read(dataset, folder, split, progress)
    if dataset.layout == "folder":
        return folders.read(dataset, folder, split, progress)
    return _checked(dataset, _in_memory(dataset, folder, split))


def synthetic(dataset: Dataset, split: Split) -> Images:
    """Noise with whole-number labels, in the data set's shape and size. Always the same."""
    random = np.random.RandomState(int(split is Split.VALIDATION))
    distinct = min(dataset.size(split), _DISTINCT_SYNTHETIC_IMAGES)
    pixels = random.randint(0, 256, (distinct, *dataset.image_shape), np.uint8)
    return Images(pixels, random.randint(0, dataset.classes, distinct), dataset.size(split))


def _in_memory(dataset: Dataset, folder: Path | None, split: Split) -> Images:
    read = _IN_MEMORY[dataset.layout]
    try:
        return read(dataset, folder, split)
    except MissingError:
        if found := tfds.find(dataset, folder, split):
            return found
        if folder is None and (cache_folder("datasets") / dataset.name).is_dir():
            return read(dataset, cache_folder("datasets"), split)
        raise


def _checked(dataset: Dataset, images: Images) -> Images:
    where, hint = images.source or dataset.name, f"check that this is {dataset.name}"
    if images.pixels.shape[1:] != dataset.image_shape:
        found, wanted = (f"{s[0]}x{s[1]}" for s in (images.pixels.shape[1:], dataset.image_shape))
        raise MachineError(f"the images of {where} are {found}, not {wanted}", hint)
    if images.labels.max() >= dataset.classes:
        message = f"the labels of {where} go up to {images.labels.max()}"
        hint += ", or set num-classes"
        raise MachineError(f"{message}, but there are {dataset.classes} classes", hint)
    return images
