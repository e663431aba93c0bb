"""Reads a split and checks it whole, so that bad data fails before anything is compiled."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from ipucli.core.errors import MachineError
from ipucli.datasets import cifar, digits, idx
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.images import Images

_READERS = {"idx": idx.read, "cifar": cifar.read, "digits": digits.read}
_DISTINCT_SYNTHETIC_IMAGES = 256


def load(dataset: Dataset, folder: Path | None, split: Split) -> Images:
    """`folder` is None where the user named none."""
    if dataset.layout not in _READERS:
        raise MachineError(
            f"this version of ipucli cannot read {dataset.name} from disk",
            "add --synthetic-data host to run the config on made-up images",
        )
    if folder and dataset.layout != "digits" and not os.path.isdir(folder):  # noqa: PTH112
        hint = f"set dataset-path to the folder that holds {dataset.name}"
        raise MachineError(f"dataset-path: there is no folder {folder}", hint)
    images = _READERS[dataset.layout](dataset, folder, split)
    where, hint = images.source or dataset.name, f"check that this is {dataset.name}"
    if images.pixels.shape[1:] != dataset.image_shape:
        found, wanted = (f"{s[0]}x{s[1]}" for s in (images.pixels.shape[1:], dataset.image_shape))
        raise MachineError(f"the images of {where} are {found}, not {wanted}", hint)
    if images.labels.max() >= dataset.classes:
        message = f"the labels of {where} go up to {images.labels.max()}"
        hint += ", or set num-classes"
        raise MachineError(f"{message}, but there are {dataset.classes} classes", hint)
    return images


def synthetic(dataset: Dataset, split: Split) -> Images:
    """Noise with whole-number labels, in the data set's shape and size. Always the same."""
    random = np.random.RandomState(int(split is Split.VALIDATION))
    distinct = min(dataset.size(split), _DISTINCT_SYNTHETIC_IMAGES)
    pixels = random.randint(0, 256, (distinct, *dataset.image_shape), np.uint8)
    return Images(pixels, random.randint(0, dataset.classes, distinct), dataset.size(split))
