"""What a checkpoint is called in text for people. Scripts and JSON get its path."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ipucli.checkpoints.file import read_progress
from ipucli.checkpoints.names import epoch_in_name, is_checkpoint_name
from ipucli.core.errors import CheckError
from ipucli.core.words import update_and_epoch


def label(path: str | Path, update: int | None, epoch: float | None) -> str:
    """For example `update 226 (epoch 5.14) of runs/demo`.

    A file that somebody else has named keeps its path, since only that tells it from the others.
    """
    file = Path(path)
    if update is None or epoch is None or not is_checkpoint_name(file.name, epoch, update):
        return str(path)
    return update_and_epoch(update, epoch) + (f" of {file.parent}" if file.parent.parts else "")


def read_label(path: str | Path) -> str:
    """The label, from the update and epoch in the file. Any other path stays as it is."""
    with contextlib.suppress(CheckError):
        if epoch_in_name(Path(path)) is not None and (progress := read_progress(Path(path))):
            return label(path, progress.update, progress.epoch)
    return str(path)
