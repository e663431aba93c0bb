"""A run's folder: its config, its metrics and its checkpoints."""

from __future__ import annotations

import itertools
import re
import time
from pathlib import Path
from typing import Iterable

from ipucli.checkpoints.file import Header, State, write_checkpoint
from ipucli.checkpoints.lookup import Listed, checkpoint_paths, list_checkpoints
from ipucli.checkpoints.names import CONFIG_FILE, METRICS_FILE, checkpoint_name
from ipucli.core.errors import CheckError
from ipucli.storage.atomic import remove_partial_files, replace_file, sync, writing

_CONFIG_HEADING = "# The effective config of this run, written by ipucli.\n"


def new_folder(name: str) -> Path:
    """Make a folder under runs/ that no other run has, even one that starts this second."""
    label = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:80] or "run"
    stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
    with writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = Path("runs", stem if number == 1 else f"{stem}-{number}")
            try:
                path.mkdir()
                break
            except FileExistsError:
                continue
    return path


def check_usable(path: Path, *, resume: bool = False) -> None:
    """Refuse a folder in which a run would overwrite or mix with something."""
    config, metrics, hint = path / CONFIG_FILE, path / METRICS_FILE, "choose another"
    with writing(path):
        if config.exists() and not config.read_bytes().startswith(_CONFIG_HEADING.encode()):
            fault = f"holds a {CONFIG_FILE} that a run would overwrite"
        elif not resume and (
            checkpoint_paths(path) or (metrics.exists() and metrics.stat().st_size)
        ):
            fault, hint = "already holds a run", f"add --resume to go on with it, or {hint}"
        else:
            return
    raise CheckError(f"{path} {fault}", f"{hint} checkpoint-output-dir")


class RunFolder:
    """Deletes only checkpoints that this run wrote, before or after it was resumed.

    Of the instances that see one folder, one `is_writer`. An instance with a `rank` saves its
    own checkpoints under `rank<n>/`, whether it is the writer or not.
    """

    def __init__(
        self,
        path: Path,
        config: str,
        keep: int | None,
        *,
        is_writer: bool = True,
        rank: int | None = None,
    ) -> None:
        self.path, self.metrics, self.is_writer = path, path / METRICS_FILE, is_writer
        self.best: str | None = None
        self._keep, self._saves = keep, is_writer or rank is not None
        self._checkpoints = path if rank is None else path / f"rank{rank}"
        self._own: list[Path] = []
        with writing(path):
            self._checkpoints.mkdir(parents=True, exist_ok=True)
        if is_writer:
            replace_file(path / CONFIG_FILE, (_CONFIG_HEADING + config).encode())

    @property
    def names(self) -> set[str]:
        """Of the checkpoints that this run has."""
        return {path.name for path in self._own}

    def take_over(self, seed: int, update: int, damaged: Iterable[Listed]) -> None:
        """From the earlier part of this run, which ended at `update`."""
        with writing(self.path):
            if self.is_writer:  # Kept for whoever wants to salvage it, under no checkpoint's name.
                for path in (each.path for each in damaged if each.path.exists()):
                    path.replace(path.with_name(f"{path.name}.damaged"))
            if self._saves:
                remove_partial_files(self._checkpoints)
        for each in list_checkpoints(self._checkpoints):
            is_earlier = (
                each.progress and each.progress.seed == seed and each.progress.update <= update
            )
            if is_earlier and each.is_as_written:
                self._own.append(each.path)

    def save(self, header: Header, state: State) -> Path:
        path = self._checkpoints / checkpoint_name(header.progress.epoch)
        if self._saves:
            sync(self.metrics)  # A checkpoint that outlives a power cut needs its records too.
            write_checkpoint(path, header, state)
        self._own = [*(own for own in self._own if own != path), path]
        self.prune()  # Only now: the new file is safe on disk before an old one goes.
        return path

    def wrote(self, path: Path) -> bool:
        return path.name in self.names and self.path.resolve() in path.resolve().parents

    def prune(self) -> None:
        if self._keep:
            self._delete([path for path in self._own[: -self._keep] if path.name != self.best])

    def delete_checkpoints(self) -> None:
        self._delete([*self._own])

    def _delete(self, paths: list[Path]) -> None:
        for path in paths:
            self._own.remove(path)
            if self._saves and path.parent == self._checkpoints:
                with writing(path):
                    path.unlink(missing_ok=True)
