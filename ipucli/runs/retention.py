"""Which of a folder's checkpoints is the latest or the best, and which `ckpt prune` deletes."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Callable, Iterable, NamedTuple, TypedDict

from ipucli.checkpoints.file import read_whole
from ipucli.checkpoints.lookup import (
    Checkpoint,
    CheckpointFile,
    every_copy,
    list_folder,
    open_checkpoint,
    open_last,
    run_folder,
    some_checkpoints,
)
from ipucli.core.errors import CheckError, DamageError, UsageError
from ipucli.core.findings import Finding, Severity
from ipucli.runs.metrics import EvalRecord, best_score, recorded_scores
from ipucli.storage.atomic import writing


class Pruning(NamedTuple):
    """`foreign` are files that ipucli did not write, or that somebody has renamed."""

    doomed: list[ScoredCheckpoint]
    unscored: list[ScoredCheckpoint]
    foreign: list[ScoredCheckpoint]


def choose_checkpoint(path: Path, *, best: bool) -> tuple[Checkpoint, list[Finding]]:
    """The file `path`, or its run's last or best checkpoint, with what its user should know."""
    if path.is_file():
        if best:
            raise UsageError(
                f"--best needs a run's checkpoints, and {path.name} is one",
                "leave it out, or name its folder",
            )
        return open_checkpoint(path), []
    scored = scored_checkpoints(path)
    if not best:
        return open_last(each.file for each in scored), _notes_on_last(scored)
    faults: list[str] = []
    if not (found := best_whole(scored, faults.append)):
        hint = f"score them with `ipucli eval {shlex.quote(str(path))} --all`"
        raise CheckError(f"no whole checkpoint of {path} has a score", hint)
    warnings = [Finding("damaged-checkpoint", Severity.WARNING, fault) for fault in faults]
    return open_last([found.file]), warnings


def _notes_on_last(scored: list[ScoredCheckpoint]) -> list[Finding]:
    last, leader = scored[-1], best_of(scored)
    if not (leader and leader.score):
        return []
    if last.score and last.score.accuracy >= leader.score.accuracy:
        return []
    own = f"scored {last.score.accuracy:.2%}" if last.score else "has no score"
    message = (
        f"the last checkpoint, {last.file.short_title}, {own}, and "
        f"{leader.file.short_title} scored {leader.score.accuracy:.2%}"
    )
    return [Finding("not-the-best", Severity.NOTE, message, "add --best")]


def newest_whole(run: Path, warn: Callable[[str], None]) -> ScoredCheckpoint:
    for each in reversed(with_scores(run, every_copy(run) or some_checkpoints(run))):
        try:
            read_whole(each.file.path)
        except DamageError as error:
            warn(f"{error.message}; it is passed over")
        else:
            return each
    raise CheckError(f"{run} holds no whole checkpoint", "copy the run again")


def best_whole(
    checkpoints: list[ScoredCheckpoint], warn: Callable[[str], None]
) -> ScoredCheckpoint | None:
    while best := best_of(checkpoints):
        try:
            read_whole(best.file.path)
            break
        except DamageError as error:
            warn(f"{error.message}; it is passed over")
            checkpoints = [each for each in checkpoints if each is not best]
    return best


def prune(folder: Path, keep: int, *, unscored_too: bool, dry_run: bool) -> Pruning:
    """One with no score may be the best, so it stays unless `unscored_too`."""
    checkpoints = with_scores(folder, list_folder(folder) or some_checkpoints(folder))
    own, best = [each for each in checkpoints if each.file.is_as_written], best_of(checkpoints)
    old = [each for each in own[:-keep] if each is not best]
    doomed = [each for each in old if each.score or unscored_too]
    if doomed:  # Nothing goes until what is kept in its place is known to be whole.
        for each in (*own[-keep:], *filter(None, [best])):
            read_whole(each.file.path)
    for each in [] if dry_run else doomed:
        with writing(each.file.path):
            each.file.path.unlink(missing_ok=True)
    unscored = [] if unscored_too else [each for each in old if not each.score]
    return Pruning(doomed, unscored, [c for c in checkpoints if not c.file.is_as_written])


class ListingRecord(TypedDict):
    path: str
    update: int | None
    epoch: float | None
    accuracy: float | None
    loss: float | None
    bytes: int
    readable: bool


class ScoredCheckpoint(NamedTuple):
    file: CheckpointFile
    score: EvalRecord | None

    def record(self) -> ListingRecord:
        file, score = self
        return {
            "path": str(file.path),
            "update": file.update,
            "epoch": file.epoch,
            "accuracy": score.accuracy if score else None,
            "loss": score.loss if score else None,
            "bytes": file.size,
            "readable": file.fault is None,
        }


def scored_checkpoints(path: Path) -> list[ScoredCheckpoint]:
    return with_scores(path, some_checkpoints(path))


def with_scores(path: Path, checkpoints: list[CheckpointFile]) -> list[ScoredCheckpoint]:
    """A score belongs to the file's name, so a folder can be moved."""
    scores = recorded_scores(run_folder(path))
    by_file = {
        (Path(each.checkpoint).name, each.update): each for each in scores if each.checkpoint
    }
    return [ScoredCheckpoint(c, by_file.get((c.path.name, c.update))) for c in checkpoints]


def best_of(checkpoints: Iterable[ScoredCheckpoint]) -> ScoredCheckpoint | None:
    by_score = {each.score: each for each in checkpoints if each.score}
    best = best_score(by_score)
    return by_score[best] if best else None
