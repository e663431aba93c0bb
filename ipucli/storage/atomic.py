"""Write, sync, rename: a reader sees the old file or the new one, and never a part."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator

from ipucli.core.errors import MachineError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a message."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        hint = "choose a place that you can write to and that has room"
        raise MachineError(f"cannot write {path}: {cause}", hint) from error


def replace_file(path: Path, content: bytes | memoryview) -> None:
    # The name is hidden and has another suffix, so a killed writer leaves no false checkpoint.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
        _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """Without this, a power cut can undo the rename after older files were deleted."""
    with contextlib.suppress(OSError):  # Some network file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
