"""Finds the checkpoints in a folder, and fits one's weights to a model."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Mapping, NamedTuple

from ipucli.checkpoints.file import Header, read_header, read_weights
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError
from ipucli.models.graph import Graph
from ipucli.models.operations import Shape

_EPOCH_IN_NAME = re.compile(r"epoch_([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)")


class Checkpoint(NamedTuple):
    """Files of Graphcore's application have no `header`."""

    path: Path
    header: Header | None

    @property
    def update(self) -> int | None:
        return self.header.progress.update if self.header else None

    @property
    def epoch(self) -> float | None:
        return self.header.progress.epoch if self.header else _epoch_in_name(self.path)

    def weights_for(self, graph: Graph, model_name: str) -> dict[str, Array]:
        """Matched by name, or else by position: Keras numbers unnamed layers as it goes."""
        stored = read_weights(self.path)
        wanted = {name: weight.shape for name, weight in graph.weights.items()}
        if set(stored) == set(wanted):
            stored = {name: stored[name] for name in wanted}
        fault = _mismatch({name: array.shape for name, array in stored.items()}, wanted)
        if not fault and self.header and set(stored) != set(wanted):
            fault = f"it has no {next(name for name in wanted if name not in stored)}"
        if fault:
            hint = "give the model-name, dataset and norm-layer that it was trained with"
            raise CheckError(f"{self.path} is not a checkpoint of {model_name}: {fault}", hint)
        return dict(zip(wanted, stored.values()))


def checkpoint_paths(folder: Path) -> list[Path]:
    """Oldest first. Hidden files are left out: macOS puts a `._` twin beside each copy."""
    for place in (folder, *sorted(folder.glob("rank[0-9]*"))):
        paths = [path for path in place.glob("*.h5") if not path.name.startswith(".")]
        if paths:
            return sorted(paths, key=lambda path: (_epoch_in_name(path) or 0, path.name))
    return []


def checkpoints_in(folder: Path) -> list[Checkpoint]:
    return [Checkpoint(path, read_header(path)) for path in _some_paths(folder)]


def open_checkpoint(path: Path) -> Checkpoint:
    """The file `path`, or the last checkpoint of the folder `path`."""
    path = path if path.is_file() else _some_paths(path)[-1]
    return Checkpoint(path, read_header(path))


def _some_paths(folder: Path) -> list[Path]:
    if paths := checkpoint_paths(folder):
        return paths
    if not folder.is_dir():
        raise CheckError(f"there is no checkpoint or folder {folder}", "check the path")
    runs = sorted({path.parent for path in folder.glob("*/*.h5")})
    hint = f"name one run, such as {runs[-1]}" if runs else "name a run's folder or an .h5 file"
    raise CheckError(f"{folder} holds no checkpoint", hint)


def _epoch_in_name(path: Path) -> float | None:
    match = _EPOCH_IN_NAME.search(path.name)
    return float(match.group(1)) if match else None


def _mismatch(stored: Mapping[str, Shape], wanted: Mapping[str, Shape]) -> str | None:
    for (name, shape), (wanted_name, wanted_shape) in zip(stored.items(), wanted.items()):
        if shape != wanted_shape:
            return f"it has {name} {list(shape)} where that has {wanted_name} {list(wanted_shape)}"
    if len(stored) != len(wanted):
        return f"it has {len(stored)} tensors where that has {len(wanted)}"
    return None
