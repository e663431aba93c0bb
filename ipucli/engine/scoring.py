"""`eval`: scores checkpoints, and keeps what was asked for of the results."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ipucli.checkpoints.lookup import Checkpoint, checkpoints_in, open_checkpoint, run_folder
from ipucli.checkpoints.names import METRICS_FILE
from ipucli.config.layer import Layer
from ipucli.core.errors import MachineError, UsageError
from ipucli.core.findings import Finding, Severity
from ipucli.engine import run
from ipucli.engine.events import Emit, PerClass, Saved, StopFlag
from ipucli.engine.job import Job, prepare_evaluation
from ipucli.engine.stored_config import stored_layer
from ipucli.reporting.metrics import EvalRecord, append_record
from ipucli.reporting.predictions import check_csv_place
from ipucli.reporting.scores import recorded_scores


class Request(NamedTuple):
    """With `every`, each checkpoint of the folder `path` is scored, and the run records it."""

    path: Path
    every: bool = False
    per_class: bool = False
    predictions: Path | None = None


def prepare(request: Request, flags: Layer) -> tuple[Job, list[Checkpoint]]:
    if request.every and request.predictions:
        raise UsageError("--predictions is for one checkpoint", "leave out --all")
    if request.predictions:
        check_csv_place(request.predictions)
    path = request.path
    checkpoints = checkpoints_in(path) if request.every else [open_checkpoint(path)]
    return prepare_evaluation(flags, checkpoints[-1]), checkpoints


def score(
    request: Request, job: Job, checkpoints: list[Checkpoint], emit: Emit, stop: StopFlag
) -> list[EvalRecord]:
    records, is_first = [], job.group.rank == 0
    keeps = request.every and is_first and _is_the_runs_own_data(job, checkpoints[-1], emit)
    folder = run_folder(request.path)
    known = {_identity(each): each.accuracy for each in recorded_scores(folder)}
    for record, predictions in run.evaluate(job, checkpoints, emit, stop):
        records.append(record)
        if request.per_class:
            emit(PerClass(record.checkpoint, predictions.by_class()))
        if request.predictions and is_first:
            predictions.write_csv(request.predictions)
            emit(Saved(request.predictions))
        if keeps and known.get(_identity(record)) != record.accuracy:
            try:
                append_record(folder / METRICS_FILE, record)
            except MachineError as error:
                keeps = False
                emit(_not_recorded(error.message))
    return records


def _is_the_runs_own_data(job: Job, checkpoint: Checkpoint, emit: Emit) -> bool:
    """Scores on other data could not be compared with the run's, and would mislead `best`."""
    config = job.plan.config
    stored = {setting.name: setting.value for setting in stored_layer(checkpoint).settings}
    data = stored.get("dataset", config.dataset), stored.get("synthetic-data")
    if data != (config.dataset, config.synthetic_data):
        emit(_not_recorded("this is not the data that the run was validated on"))
    return data == (config.dataset, config.synthetic_data)


def _identity(record: EvalRecord) -> tuple[str, int | None]:
    return Path(record.checkpoint or "").name, record.update


def _not_recorded(why: str) -> Finding:
    return Finding("scores-not-recorded", Severity.WARNING, f"the scores are not recorded: {why}")
