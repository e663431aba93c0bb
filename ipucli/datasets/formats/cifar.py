"""CIFAR, from its binary layout: the label, then the red, green and blue planes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.faults import MissingError, damaged, read_bytes
from ipucli.datasets.samples import Images, SplitContents
from ipucli.storage.cache import OnProgress

_PIXELS = 3 * 32 * 32


class _Archive(NamedTuple):
    """Of CIFAR-100's two label bytes, the second is the fine class."""

    folder: str
    label_bytes: int
    training: list[str]
    validation: list[str]


_BATCHES = [f"data_batch_{number}.bin" for number in range(1, 6)]
_ARCHIVES = {
    "cifar10": _Archive("cifar-10-batches-bin", 1, _BATCHES, ["test_batch.bin"]),
    "cifar100": _Archive("cifar-100-binary", 2, ["train.bin"], ["test.bin"]),
}


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    root, (unpacked, label_bytes, *files) = folder or Path(), _ARCHIVES[dataset.name]
    names = files[split is Split.VALIDATION]
    for place in (root / unpacked, root / dataset.name / unpacked, root / dataset.name, root):
        if any(os.path.isfile(place / name) for name in names):  # noqa: PTH113
            break
    else:
        raise MissingError(
            f"no {dataset.name} in {root.absolute()}: {names[0]} is not there, nor in {unpacked}/",
            "add --download, set dataset-path to the unpacked files, or try --synthetic-data host",
        )
    parts = [_records(place / name, label_bytes + _PIXELS) for name in names]
    # A file that was cut between two records is only betrayed by its siblings.
    most = max(len(records) for records in parts)
    for name, records in zip(names, parts):
        if len(records) < most:
            raise damaged(place / name, f"is cut short: {len(records):,} images, not {most:,}")
    records = np.concatenate(parts)
    pixels = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    labels = records[:, label_bytes - 1].copy()
    return SplitContents(Images(np.ascontiguousarray(pixels), labels, len(records)), place)


def _records(path: Path, size: int) -> Array:
    if not path.exists():
        raise MissingError(f"{path} is missing", "copy it, or add --download")
    content = read_bytes(path)
    if len(content) % size:
        cause = f"{len(content):,} bytes are no whole number of {size:,}-byte images"
        raise damaged(path, f"is cut short: {cause}")
    return np.frombuffer(content, np.uint8).reshape(-1, size)
