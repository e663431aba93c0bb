"""The config that a run's or a sweep's folder holds, so that `--resume` needs no other."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ipucli.checkpoints.config import stored_layer, stored_values
from ipucli.checkpoints.lookup import every_copy, open_checkpoint
from ipucli.config.points import grid_yaml, points_of
from ipucli.config.resolve import Point, Resolved, Resolver
from ipucli.core.errors import CheckError
from ipucli.core.kinds import is_url, literal_path
from ipucli.core.text import listing
from ipucli.models.pretrained import hub
from ipucli.models.pretrained.hub import describe
from ipucli.planning.plan import Plan
from ipucli.runs.files import CONFIG_FILE, SWEEP_FILE, read_config_file
from ipucli.runs.mirror import Mirror, local_folder
from ipucli.storage.atomic import replace_file, writing
from ipucli.storage.cache import OnProgress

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
            before, now = ([*_points(each)[0].values] for each in (_stored(path), grid))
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
    stored = read_config_file(path / SWEEP_FILE)
    if not stored.config.matrix:
        raise CheckError(f"{path / SWEEP_FILE} has lost its matrix", "mend it, or remove it")
    return stored


def _points(grid: Resolved) -> list[Point]:
    return [each.point for each in points_of(grid) if each.point]


def _write(path: Path, grid: Resolved) -> None:
    replace_file(path / SWEEP_FILE, _HEADING + grid_yaml(grid).encode())


def with_folders_config(resolved: Resolved) -> Resolved:
    """A resumed run that names no config has its folder's, under its flags."""
    if not (resolved.config.resume and (place := resolved.config.checkpoint_output_dir)):
        return resolved
    if any(finding.rule == "unset-variable" for finding in resolved.findings):
        return resolved  # The rules refuse it, and no folder may be looked for until then.
    file, flags = local_folder(place) / CONFIG_FILE, resolved.layers[-1]
    if is_url(place):
        Mirror(place, file.parent).fetch_config()
    if resolved.name or resolved.point:
        return resolved
    file = sweep if (sweep := file.with_name(SWEEP_FILE)).is_file() else file
    if file.is_file() and file.stat().st_size:
        return Resolver(flags, ignore=resolved.ignore).named(literal_path(str(file)))
    if own := [each.path for each in every_copy(file.parent) if each.is_as_written]:
        return Resolver(flags, base=[stored_layer(open_checkpoint(own[-1]))]).one()
    describing = ("model-name", "pretrained", "dataset", "dataset-path", "synthetic-data")
    if not any(map(resolved.config.is_set, describing)):
        hint = "check the path; or add --config NAME to start a run there"
        raise CheckError(f"{place} holds no run to resume", hint)
    return resolved


def with_pretrained_model(resolved: Resolved, progress: OnProgress) -> Resolved:
    """Download the model if its weights will be needed, and record what it is."""
    config = resolved.config
    if not (name := config.pretrained) or resolved.broken:
        return resolved
    if description := _recorded_by_the_run(resolved):
        return resolved.settled(pretrained_record=description)
    known = describe(name, config.pretrained_record)
    is_recorded = bool(known and known.description == config.pretrained_record)
    if config.training or not is_recorded:
        revision = known.revision if known and is_recorded else None
        hub.fetch(name, revision, progress)
        known = describe(name, config.pretrained_record)
    return resolved.settled(pretrained_record=known and known.description)


def _recorded_by_the_run(resolved: Resolved) -> str | None:
    """A resumed run keeps its model, wherever the Hub's branch has moved since."""
    config = resolved.config
    if not (config.resume and config.checkpoint_output_dir):
        return None
    folder = local_folder(config.checkpoint_output_dir)
    if (folder / CONFIG_FILE).is_file():
        stored = read_config_file(folder / CONFIG_FILE).config
        return stored.pretrained_record if stored.pretrained == config.pretrained else None
    for listed in reversed(every_copy(folder)):
        with contextlib.suppress(CheckError):
            values = stored_values(open_checkpoint(listed.path)) or {}
            if values.get("pretrained") == config.pretrained:
                return str(values.get("pretrained_record"))
    return None


def known_seed(plan: Plan) -> int | None:
    """The config's seed, or else that of the run that it resumes."""
    config = plan.config
    if config.seed is None and config.resume and config.checkpoint_output_dir:
        return stored_seed(local_folder(config.checkpoint_output_dir))
    return config.seed


def stored_seed(folder: Path) -> int | None:
    saved = [each.progress for each in every_copy(folder) if each.progress and each.is_as_written]
    if saved:
        return saved[-1].seed
    return read_config_file(folder / CONFIG_FILE).config.seed  # Its checkpoints may be at a URL.
