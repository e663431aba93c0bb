"""CIFAR-10, from its binary layout: a label byte, then the red, green and blue planes."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.images import Images, damaged, read_bytes

_RECORD_BYTES = 1 + 3 * 32 * 32
_UNPACKED = "cifar-10-batches-bin"
_FILES = {
    Split.TRAIN: [f"data_batch_{number}.bin" for number in range(1, 6)],
    Split.VALIDATION: ["test_batch.bin"],
}


def read(dataset: Dataset, folder: Path | None, split: Split) -> Images:
    root, names = folder or Path(), _FILES[split]
    for place in (root / _UNPACKED, root / dataset.name / _UNPACKED, root / dataset.name, root):
        if any(os.path.isfile(place / name) for name in names):  # noqa: PTH113
            break
    else:
        raise MachineError(
            f"no {dataset.name} in {root.absolute()}: {names[0]} is not there, nor in {_UNPACKED}/",
            "unpack the binary version, cifar-10-binary.tar.gz, and set dataset-path to that "
            "folder; or try --synthetic-data host",
        )
    files = [_records(place / name) for name in names]
    # A file that was cut between two records is only betrayed by its siblings.
    most = max(len(records) for records in files)
    for name, records in zip(names, files):
        if len(records) < most:
            raise damaged(place / name, f"is cut short: {len(records):,} images, not {most:,}")
    records = np.concatenate(files)
    pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Images(np.ascontiguousarray(pixels), records[:, 0].copy(), len(records), place)


def _records(path: Path) -> Array:
    if not path.exists():
        raise damaged(path, "is missing")
    content = read_bytes(path)
    if len(content) % _RECORD_BYTES:
        cause = f"{len(content):,} bytes are no whole number of {_RECORD_BYTES:,}-byte images"
        raise damaged(path, f"is cut short: {cause}")
    return np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
