"""The errors that the readers of every format share."""

from __future__ import annotations

from pathlib import Path

from ipucli.core.errors import MachineError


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
