"""CIFAR's "Python version", which torchvision and Keras download. Nothing in a file is run."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.faults import damaged, read_bytes
from ipucli.datasets.samples import Images, SplitContents

_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
# Its folder, the key of its labels, and the files of training and of validation.
_ARCHIVES = {
    "cifar10": ("cifar-10-batches-py", b"labels", _BATCHES, ["test_batch"]),
    "cifar100": ("cifar-100-python", b"fine_labels", ["train"], ["test"]),
}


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


def find(dataset: Dataset, folder: Path | None, split: Split) -> SplitContents | None:
    if dataset.name not in _ARCHIVES:
        return None
    root, (unpacked, key, *files) = folder or Path(), _ARCHIVES[dataset.name]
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
