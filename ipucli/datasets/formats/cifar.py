"""CIFAR, from its binary layout: the label, then the red, green and blue planes.

Or from the pickles that torchvision and Keras download, of which nothing is run.
"""

from __future__ import annotations

import io
import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import MissingError, damaged, read_bytes
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.samples import Images, SplitContents
from ipucli.storage.cache import OnProgress

_PIXELS = 3 * 32 * 32
_PICKLED_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
# Its folder, the key of its labels, and the files of training and of validation.
_PICKLES = {
    "cifar10": ("cifar-10-batches-py", b"labels", _PICKLED_BATCHES, ["test_batch"]),
    "cifar100": ("cifar-100-python", b"fine_labels", ["train"], ["test"]),
}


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


class _Inert:
    """Stands in for whatever a pickle names, and keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.arguments = state

    def raw_bytes(self) -> bytes:
        """Of a NumPy array. Under protocol 2, Python 3 writes bytes as a call on text."""
        for value in self.arguments[::-1]:
            if isinstance(value, (bytes, bytearray)) and len(value) > 1:
                return bytes(value)
            if isinstance(value, _Inert) and value.arguments[1:] == ("latin1",):
                return str(value.arguments[0]).encode("latin1")
        raise ValueError("no array")


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def find_pickles(dataset: Dataset, folder: Path | None, split: Split) -> SplitContents | None:
    if dataset.name not in _PICKLES:
        return None
    root, (unpacked, key, *files) = folder or Path(), _PICKLES[dataset.name]
    names = files[split is Split.VALIDATION]
    for place in (root / unpacked, root / dataset.name / unpacked, root):
        if (place / names[0]).is_file():
            pixels, labels = map(np.concatenate, zip(*(_batch(place / n, key) for n in names)))
            return SplitContents(Images(pixels, labels, len(labels)), place)
    return None


def _batch(path: Path, labels_key: bytes) -> tuple[Array, Array]:
    content = read_bytes(path)
    try:
        loaded = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
        batch = {_key(key): value for key, value in loaded.items()}
        labels = np.array(batch[labels_key], np.uint8)
        planes = np.frombuffer(batch[b"data"].raw_bytes(), np.uint8).reshape(len(labels), 3, 32, 32)
    except Exception as error:  # Unpickling damaged bytes can raise anything.
        raise damaged(path, "is cut short, or is no batch of CIFAR") from error
    return planes.transpose(0, 2, 3, 1), labels


def _key(key: object) -> bytes:
    key = key.arguments[0] if isinstance(key, _Inert) else key
    return key if isinstance(key, bytes) else str(key).encode()
