"""MNIST and Fashion-MNIST, from IDX files."""

from __future__ import annotations

import gzip
import math
import os
import struct
import zlib
from pathlib import Path
from typing import Iterator

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import MissingError, damaged, read_bytes
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.samples import Images, SplitContents
from ipucli.storage.cache import OnProgress

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\0\0\x08"
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    """Read from `folder`. With none, try the current folder and then the system's data sets."""
    prefix, subfolder = ("train", "train") if split is Split.TRAIN else ("t10k", "test")
    for root in [folder] if folder else _usual_places(dataset):
        for place in (root / dataset.name, root / _TORCHVISION[dataset.name], root):
            for inner in (place, place / subfolder, place / "raw"):
                if images := _find(inner, f"{prefix}-images", 3):
                    return SplitContents(_read_pair(inner, images, prefix), place)
    hint = "add --download, or set dataset-path to the folder with the four IDX files"
    if dataset.name == "fashion-mnist":
        hint += "; on Debian and Ubuntu, `apt install dataset-fashion-mnist` needs no path"
    place = (folder or Path()).absolute()
    message = f"no {dataset.name} in {place}: {prefix}-images-idx3-ubyte is not there"
    raise MissingError(f"{message}, nor in {subfolder}/", hint)


def read_array(path: Path, dimensions: int) -> Array:
    content = read_bytes(path)
    # Browsers unpack a download and keep its name, so the content decides and not the suffix.
    if content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise damaged(path, f"is cut short or damaged ({error})") from error
    header = 4 + 4 * dimensions
    if not content.startswith(_UNSIGNED_BYTES + bytes([dimensions])) or len(content) < header:
        raise damaged(path, f"is not an IDX file of {'images' if dimensions == 3 else 'labels'}")
    shape = struct.unpack(f">{dimensions}I", content[4:header])
    promised, found = math.prod(shape), len(content) - header
    if found != promised:
        fault = "is cut short" if found < promised else "is damaged"
        raise damaged(path, f"{fault}: it holds {found:,} bytes of data, not {promised:,}")
    if not found:
        raise damaged(path, "holds no data")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def _usual_places(dataset: Dataset) -> Iterator[Path]:
    # The system's copy comes first: it is named after the data set, while loose files in the
    # current folder could as well be the other of the two.
    for share in (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":"):
        yield Path(share, "datasets", dataset.name)
    yield Path()


def _find(folder: Path, stem: str, dimensions: int) -> Path | None:
    """Unpacking tools turn the last dash of the published name into a dot."""
    names = (f"{stem}{mark}idx{dimensions}-ubyte{gz}" for gz in ("", ".gz") for mark in "-.")
    # Some also unpack each file into a folder of its name.
    paths = (path for name in names for path in (folder / name, folder / name / name))
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def _read_pair(folder: Path, images: Path, prefix: str) -> Images:
    labels_file = _find(folder, f"{prefix}-labels", 1)
    if labels_file is None:
        message = f"{images} has no {prefix}-labels-idx1-ubyte beside it"
        raise MissingError(message, "put the labels in the same folder as the images")
    pixels, labels = read_array(images, 3), read_array(labels_file, 1)
    if len(pixels) != len(labels):
        raise damaged(labels_file, f"has {len(labels):,} labels for {len(pixels):,} images")
    return Images(pixels[..., None], labels, len(labels))
