"""A run's folder: its config, its metrics and its checkpoints."""

from __future__ import annotations

import itertools
import re
import time
from pathlib import Path

from ipucli.checkpoints.file import Header, State, write_checkpoint
from ipucli.checkpoints.lookup import checkpoint_paths
from ipucli.core.errors import CheckError
from ipucli.storage.atomic import replace_file, writing

CONFIG_FILE = "config.yml"
METRICS_FILE = "metrics.jsonl"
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


def check_unused(path: Path) -> None:
    """Refuse a folder in which a new run would overwrite or mix with something."""
    config, metrics = path / CONFIG_FILE, path / METRICS_FILE
    with writing(path):
        if checkpoint_paths(path) or (metrics.exists() and metrics.stat().st_size):
            fault = "already holds a run"
        elif config.exists() and not config.read_bytes().startswith(_CONFIG_HEADING.encode()):
            fault = f"holds a {CONFIG_FILE} that a run would overwrite"
        else:
            return
    raise CheckError(f"{path} {fault}", "choose another checkpoint-output-dir")


class RunFolder:
    """Deletes only checkpoints that it wrote itself.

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
        self._keep, self._saves = keep, is_writer or rank is not None
        self._checkpoints = path if rank is None else path / f"rank{rank}"
        self._written: list[Path] = []
        with writing(path):
            self._checkpoints.mkdir(parents=True, exist_ok=True)
        if is_writer:
            replace_file(path / CONFIG_FILE, (_CONFIG_HEADING + config).encode())

    def save(self, header: Header, state: State) -> Path:
        path = self._checkpoints / checkpoint_name(header.progress.epoch)
        if self._saves:
            write_checkpoint(path, header, state)
            self._written.append(path)
        if self._keep:  # Only now: the new file is safe on disk before an old one goes.
            self.delete_checkpoints(but_newest=self._keep)
        return path

    def wrote(self, path: Path) -> bool:
        return path.resolve() in (written.resolve() for written in self._written)

    def delete_checkpoints(self, *, but_newest: int = 0) -> None:
        while len(self._written) > but_newest:
            with writing(self._written[0]):
                self._written.pop(0).unlink(missing_ok=True)


def checkpoint_name(epoch: float) -> str:
    return f"epoch_{epoch}.h5"
