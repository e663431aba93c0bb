"""A folder's checkpoints with the scores that its run recorded: the latest, the best, the rest."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, NamedTuple

from ipucli.checkpoints.lookup import Listed, run_folder, some_checkpoints
from ipucli.checkpoints.names import METRICS_FILE
from ipucli.reporting.metrics import EvalRecord, read_records


class Scored(NamedTuple):
    listed: Listed
    score: EvalRecord | None

    def record(self) -> dict[str, Any]:
        listed, score = self
        return {
            "path": str(listed.path),
            "update": listed.update,
            "epoch": listed.epoch,
            "accuracy": score.accuracy if score else None,
            "loss": score.loss if score else None,
            "bytes": listed.size,
            "readable": listed.fault is None,
        }


class Pruning(NamedTuple):
    """`foreign` are files that ipucli did not write, or that somebody has renamed."""

    doomed: list[Scored]
    unscored: list[Scored]
    foreign: list[Scored]


def recorded_scores(folder: Path) -> list[EvalRecord]:
    return [r for r in read_records(folder / METRICS_FILE) if isinstance(r, EvalRecord)]


def scored_checkpoints(path: Path) -> list[Scored]:
    """Oldest first. A score belongs to the file's name, so a folder can be moved."""
    scores = recorded_scores(run_folder(path))
    by_file = {
        (Path(each.checkpoint).name, each.update): each for each in scores if each.checkpoint
    }
    return [Scored(c, by_file.get((c.path.name, c.update))) for c in some_checkpoints(path)]


def best_score(scores: Iterable[EvalRecord]) -> EvalRecord | None:
    """The highest accuracy, and the earliest on a tie."""
    return min(scores, key=lambda score: (-score.accuracy, score.epoch or 0), default=None)


def best_of(checkpoints: Iterable[Scored]) -> Scored | None:
    by_score = {each.score: each for each in checkpoints if each.score}
    best = best_score(by_score)
    return by_score[best] if best else None


def plan_pruning(checkpoints: list[Scored], keep: int, *, unscored_too: bool) -> Pruning:
    """One with no score may be the best, so it stays unless `unscored_too`."""
    own = [each for each in checkpoints if each.listed.is_as_written]
    best = best_of(checkpoints)
    old = [each for each in own[:-keep] if each is not best]
    unscored = [] if unscored_too else [each for each in old if not each.score]
    doomed = old if unscored_too else [each for each in old if each.score]
    return Pruning(doomed, unscored, [c for c in checkpoints if not c.listed.is_as_written])
