"""The folder above a sweep's points. It keeps the config, so that `--resume` needs no other."""

from __future__ import annotations

from pathlib import Path

from ipucli.checkpoints.names import CONFIG_FILE, SWEEP_FILE
from ipucli.config.layer import ConfigLayer
from ipucli.config.points import grid_yaml, points_of
from ipucli.config.resolve import Point, Resolved, Resolver
from ipucli.core.errors import CheckError
from ipucli.core.kinds import literal_path
from ipucli.core.words import listing
from ipucli.storage.atomic import replace_file, writing

_HEADING = b"# The config of this sweep, written by ipucli.\n"


def is_sweep_folder(path: Path) -> bool:
    return (path / SWEEP_FILE).is_file() and (path / SWEEP_FILE).read_bytes().startswith(_HEADING)


def open_sweep_folder(path: Path, grid: Resolved) -> None:
    """A folder that has points keeps its config, since they may refuse this one."""
    hint = "choose another checkpoint-output-dir"
    with writing(path):
        if not is_sweep_folder(path):
            if taken := [name for name in (SWEEP_FILE, CONFIG_FILE) if (path / name).exists()]:
                raise CheckError(f"{path} has a {taken[0]} that is no sweep's", hint)
        elif any(path.glob(f"*/{CONFIG_FILE}")):
            if not grid.config.resume:
                raise CheckError(f"{path} already holds a sweep", f"add --resume, or {hint}")
            before, now = (
                [*points[0].values] for points in (_points(_stored(path)), _points(grid))
            )
            if before != now:  # Its points would get other names, and all start afresh.
                raise CheckError(
                    f"the sweep in {path} varies {listing(before)}, and this one {listing(now)}",
                    hint,
                )
            return
        path.mkdir(parents=True, exist_ok=True)
    _write(path, grid)


def update_sweep_folder(path: Path, grid: Resolved) -> None:
    """Store a config that the points have accepted, unless it is for only some of them."""
    before, now = ({point.name for point in _points(each)} for each in (_stored(path), grid))
    if before <= now:
        _write(path, grid)


def _stored(path: Path) -> Resolved:
    stored = Resolver(ConfigLayer()).named(literal_path(str(path / SWEEP_FILE)))
    if not stored.config.matrix:
        raise CheckError(f"{path / SWEEP_FILE} has lost its matrix", "mend it, or remove it")
    return stored


def _points(grid: Resolved) -> list[Point]:
    return [each.point for each in points_of(grid) if each.point]


def _write(path: Path, grid: Resolved) -> None:
    replace_file(path / SWEEP_FILE, _HEADING + grid_yaml(grid).encode())
