"""`eval`: scores checkpoints, and keeps what was asked for of the results."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ipucli.checkpoints.file import read_header
from ipucli.checkpoints.lookup import Checkpoint, open_checkpoint, run_folder, some_checkpoints
from ipucli.checkpoints.names import METRICS_FILE
from ipucli.config.layer import ConfigLayer
from ipucli.core.errors import DamageError, MachineError, UsageError
from ipucli.core.findings import Finding, Severity
from ipucli.core.kinds import is_url
from ipucli.engine import run
from ipucli.engine.events import Emit, PerClass, Saved, StopFlag
from ipucli.engine.job import Job, prepare_evaluation
from ipucli.engine.stored_config import stored_layer
from ipucli.reporting.metrics import EvalRecord, append_record
from ipucli.reporting.predictions import check_csv_place
from ipucli.reporting.scores import recorded_scores
from ipucli.storage.cache import OnProgress, silently
from ipucli.storage.remote import on_this_machine


class Request(NamedTuple):
    """With `every`, each checkpoint of the folder `path` is scored, and the run records it."""

    path: str
    every: bool = False
    per_class: bool = False
    predictions: Path | None = None


def prepare(
    request: Request, flags: ConfigLayer, progress: OnProgress = silently
) -> tuple[Job, list[Checkpoint]]:
    if request.every and request.predictions:
        raise UsageError("--predictions is for one checkpoint", "leave out --all")
    if request.predictions:
        check_csv_place(request.predictions)
    path = on_this_machine(request.path, progress=progress)
    checkpoints = _every_checkpoint(path) if request.every else [open_checkpoint(path)]
    return prepare_evaluation(flags, _with_config(checkpoints), progress), checkpoints


def score(
    request: Request, job: Job, checkpoints: list[Checkpoint], emit: Emit, stop: StopFlag
) -> list[EvalRecord]:
    records, is_first, folder = [], job.group.rank == 0, run_folder(checkpoints[-1].path)
    known, keeps = recorded_scores(folder), request.every and is_first
    if keeps and (why := _why_not_recorded(request, job, _with_config(checkpoints), known)):
        keeps = False
        emit(_not_recorded(why))
    for record, predictions in run.evaluate(job, checkpoints, emit, stop):
        records.append(record)
        if request.per_class:
            emit(PerClass(record.checkpoint, predictions.by_class()))
        if request.predictions and is_first:
            predictions.write_csv(request.predictions)
            emit(Saved(request.predictions))
        if keeps and _identity(record) not in map(_identity, known):  # A score is never replaced.
            try:
                append_record(folder / METRICS_FILE, record)
            except MachineError as error:
                keeps = False
                emit(_not_recorded(error.message))
    return records


def _every_checkpoint(folder: Path) -> list[Checkpoint]:
    """A damaged one is listed too. It is reported once the others have been scored."""
    found, faults = [], []
    for path in (listed.path for listed in some_checkpoints(folder)):
        try:
            found.append(Checkpoint(path, read_header(path)))
        except DamageError as error:
            found.append(Checkpoint(path, None))
            faults.append(error)
    if len(faults) == len(found):
        raise faults[-1]
    return found


def _with_config(checkpoints: list[Checkpoint]) -> Checkpoint:
    return next((each for each in checkpoints[::-1] if each.header), checkpoints[-1])


def _why_not_recorded(
    request: Request, job: Job, checkpoint: Checkpoint, known: list[EvalRecord]
) -> str | None:
    """Scores on other data could not be compared with the run's, and would mislead `best`."""
    config, size = job.plan.config, job.plan.dataset.validation_size
    stored = {setting.name: setting.value for setting in stored_layer(checkpoint).settings}
    data = stored.get("dataset", config.dataset), stored.get("synthetic-data")
    path = stored.get("dataset-path", config.dataset_path)
    is_elsewhere = path != config.dataset_path and Path(str(path)).exists()
    if data != (config.dataset, config.synthetic_data) or is_elsewhere:
        return "this is not the data that the run was validated on"
    if any(each.samples != size for each in known):
        return f"the run's are on {known[0].samples:,} images, and these on {size:,}"
    return "this is a copy of the run at that URL" if is_url(request.path) else None


def _identity(record: EvalRecord) -> tuple[str, int | None]:
    return Path(record.checkpoint or "").name, record.update


def _not_recorded(why: str) -> Finding:
    return Finding("scores-not-recorded", Severity.WARNING, f"the scores are not recorded: {why}")
