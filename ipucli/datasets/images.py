"""One split of a data set, in memory."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError


class Images(NamedTuple):
    """`pixels` are bytes, as (image, height, width, channel).

    Sample i is row i mod len(pixels), so synthetic data can be any `size` in little memory.
    `source` is the folder in which the data set was found, if it was on disk.
    """

    pixels: Array
    labels: Array
    size: int
    source: Path | None = None


class MissingError(MachineError):
    """The data set is not there at all, so it may be downloaded."""


def damaged(path: Path, cause: str) -> MachineError:
    return MachineError(f"{path} {cause}", "copy or download the file again")


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        hint = "check the file's permissions"
        raise MachineError(f"cannot read {path}: {error.strerror}", hint) from error
    if not content:
        raise damaged(path, "is empty")
    return content
