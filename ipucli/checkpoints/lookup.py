"""Finds the checkpoints in a folder, and opens one."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable, Mapping, NamedTuple

from ipucli.checkpoints.file import Header, Progress, read_header, read_progress, read_weights
from ipucli.checkpoints.labels import label
from ipucli.checkpoints.matching import match_layers
from ipucli.checkpoints.names import epoch_in_name, is_checkpoint_name
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, DamageError
from ipucli.core.kinds import is_url
from ipucli.core.words import few
from ipucli.models.graph import Graph

_RANK = re.compile(r"rank([0-9]+)")
_SUFFIXES = (".h5", ".hdf5")


class Listed(NamedTuple):
    """A file that is named like a checkpoint, and the little that is quick to learn of it."""

    path: Path
    size: int
    progress: Progress | None
    fault: CheckError | None

    @property
    def update(self) -> int | None:
        return self.progress.update if self.progress else None

    @property
    def epoch(self) -> float | None:
        return self.progress.epoch if self.progress else epoch_in_name(self.path)

    @property
    def short_label(self) -> str:
        """What people call it among the others of its folder."""
        return label(self.path.name, self.update, self.epoch)

    @property
    def is_as_written(self) -> bool:
        """Whether ipucli wrote it under this name. A copy under another is somebody's keepsake."""
        if self.progress is None:
            return False
        _, update, epoch = self.progress
        return is_checkpoint_name(self.path.name, epoch, update)


class Checkpoint(NamedTuple):
    """Files of Graphcore's application have no `header`."""

    path: Path
    header: Header | None

    @property
    def update(self) -> int | None:
        return self.header.progress.update if self.header else None

    @property
    def epoch(self) -> float | None:
        return self.header.progress.epoch if self.header else epoch_in_name(self.path)

    @property
    def label(self) -> str:
        return label(self.path, self.update, self.epoch)

    def weights_for(self, graph: Graph, model_name: str) -> dict[str, Array]:
        return self.fitted(read_weights(self.path), graph, model_name)

    def fitted(self, stored: Mapping[str, Array], graph: Graph, model: str) -> dict[str, Array]:
        """All of the model's weights, from a file that has no others."""
        match = match_layers(stored, graph, is_foreign=not self.header)
        faults = [f"{layer} {why}" for layer, why in match.left.items()][:1]
        faults += [f"the file also has {few(match.skipped)}"] if match.skipped else []
        if faults:
            message = f"{self.path} is not a checkpoint of {model}: {', and '.join(faults)}"
            hint = "give the model-name, dataset and norm-layer that it was trained with"
            raise CheckError(message, hint)
        return match.weights


def run_folder(path: Path) -> Path:
    """The folder that has the metrics, for a checkpoint or a folder of them."""
    folder = path.parent if path.is_file() else path
    return folder.parent if _RANK.fullmatch(folder.name) else folder


def checkpoint_folders(run: Path) -> list[Path]:
    """The run's folder and its `rank<n>/`, where they hold any."""
    ranks = {
        int(m[1]): run / m[0] for path in run.glob("rank*") if (m := _RANK.fullmatch(path.name))
    }
    return [place for place in (run, *map(ranks.__getitem__, sorted(ranks))) if _files_in(place)]


def checkpoint_paths(run: Path) -> list[Path]:
    return [path for folder in checkpoint_folders(run) for path in _files_in(folder)]


def list_folder(folder: Path) -> list[Listed]:
    return _oldest_first(map(_listed, _files_in(folder)))


def every_copy(run: Path) -> list[Listed]:
    """With each rank's. Among copies, the first rank's comes last, where the newest is sought."""
    return _oldest_first(map(_listed, checkpoint_paths(run)[::-1]))


def list_checkpoints(run: Path) -> list[Listed]:
    """One copy of each."""
    copies = sorted(every_copy(run), key=lambda each: not each.fault)
    return _oldest_first({each.path.name: each for each in copies}.values())


def _oldest_first(listed: Iterable[Listed | None]) -> list[Listed]:
    """Those that do not say how old they are come before the others."""
    found = [each for each in listed if each]
    # A run that was forced onto another batch has epochs of another length.
    by_update = all(each.progress for each in found)
    return sorted(found, key=lambda c: ((c.update if by_update else c.epoch) or 0, c.is_as_written))


def some_checkpoints(path: Path) -> list[Listed]:
    """The file `path`, or those in the folder `path`. None at all is an error."""
    if path.is_file() and (alone := _listed(path)):
        return [alone]
    if found := list_checkpoints(path):
        return found
    if not path.is_dir():
        if is_url(str(path).replace(":/", "://", 1)):  # Path has dropped one of the slashes.
            hint = "copy the run to this machine; eval, predict and ckpt export do take URLs"
            raise CheckError("this command reads no URL", hint)
        raise CheckError(f"there is no checkpoint or folder {path}", "check the path")
    runs = sorted({file.parent for file in path.glob("*/*.h5")})
    hint = f"name one run, such as {runs[-1]}" if runs else "name a run's folder or an .h5 file"
    hint += "; `ipucli compare` ranks them" * (len(runs) > 1)
    raise CheckError(f"{path} holds no checkpoint", hint)


def checkpoints_in(folder: Path) -> list[Checkpoint]:
    return [Checkpoint(each.path, read_header(each.path)) for each in some_checkpoints(folder)]


def open_checkpoint(path: Path) -> Checkpoint:
    """The file `path`, or the last checkpoint of the folder `path`."""
    return open_last(some_checkpoints(path))


def open_last(checkpoints: Iterable[Listed]) -> Checkpoint:
    *earlier, last = checkpoints
    try:
        return Checkpoint(last.path, read_header(last.path))
    except DamageError as error:
        if readable := [each.path for each in earlier if not each.fault]:
            error.hint = f"use {readable[-1]}, or copy this one again"
        raise


def _files_in(folder: Path) -> list[Path]:
    """Hidden files are left out: macOS puts a `._` twin beside each copy."""
    paths = (path for path in folder.glob("*.*") if path.suffix.lower() in _SUFFIXES)
    return sorted(path for path in paths if not path.name.startswith("."))


def _listed(path: Path) -> Listed | None:
    try:
        size = path.stat().st_size
        return Listed(path, size, read_progress(path), None)
    except OSError:  # A run has just pruned it.
        return None
    except CheckError as error:
        return Listed(path, size, None, error) if path.is_file() else None
