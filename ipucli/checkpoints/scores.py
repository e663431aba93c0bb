"""Pairs a folder's checkpoints with the scores that its run recorded, and finds the best."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, NamedTuple, TypedDict

from ipucli.checkpoints.lookup import Listed, run_folder, some_checkpoints
from ipucli.checkpoints.metrics import EvalRecord, read_records
from ipucli.checkpoints.names import METRICS_FILE


class ListingRecord(TypedDict):
    path: str
    update: int | None
    epoch: float | None
    accuracy: float | None
    loss: float | None
    bytes: int
    readable: bool


class ScoredCheckpoint(NamedTuple):
    listed: Listed
    score: EvalRecord | None

    def record(self) -> ListingRecord:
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


def recorded_scores(folder: Path) -> list[EvalRecord]:
    return [r for r in read_records(folder / METRICS_FILE) if isinstance(r, EvalRecord)]


def scored_checkpoints(path: Path) -> list[ScoredCheckpoint]:
    return with_scores(path, some_checkpoints(path))


def with_scores(path: Path, checkpoints: list[Listed]) -> list[ScoredCheckpoint]:
    """A score belongs to the file's name, so a folder can be moved."""
    scores = recorded_scores(run_folder(path))
    by_file = {
        (Path(each.checkpoint).name, each.update): each for each in scores if each.checkpoint
    }
    return [ScoredCheckpoint(c, by_file.get((c.path.name, c.update))) for c in checkpoints]


def best_score(scores: Iterable[EvalRecord]) -> EvalRecord | None:
    """The highest accuracy, and the earliest on a tie."""
    return min(scores, key=lambda score: (-score.accuracy, score.epoch or 0), default=None)


def best_of(checkpoints: Iterable[ScoredCheckpoint]) -> ScoredCheckpoint | None:
    by_score = {each.score: each for each in checkpoints if each.score}
    best = best_score(by_score)
    return by_score[best] if best else None
