"""Scores weights on the validation images, each exactly once, over all instances."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, NamedTuple

import numpy as np

from ipucli.checkpoints.lookup import Checkpoint
from ipucli.core.arrays import Array
from ipucli.core.errors import RunError
from ipucli.datasets.catalogue import Split
from ipucli.engine.backends.interface import Backend
from ipucli.engine.events import Validating, Waiting
from ipucli.engine.session import Session
from ipucli.planning.plan import Plan
from ipucli.reporting.metrics import EvalRecord
from ipucli.reporting.predictions import Predictions


class Subject(NamedTuple):
    """Weights, and what is known of where they come from."""

    weights: Mapping[str, Array]
    update: int | None
    epoch: float | None
    path: Path | None

    @classmethod
    def of(cls, checkpoint: Checkpoint, plan: Plan) -> Subject:
        weights = checkpoint.weights_for(plan.graph, plan.config.model_name)
        return cls(weights, checkpoint.update, checkpoint.epoch, checkpoint.path)


class Evaluation(NamedTuple):
    record: EvalRecord
    predictions: Predictions


def validate(session: Session, backend: Backend, subject: Subject) -> Evaluation:
    job, validation = session.job, session.job.plan.validation
    assert validation is not None
    batch, path = validation.batch, subject.path

    def progress(micro_batches: int) -> None:
        session.stop_if_asked("during validation")
        session.emit(Validating(micro_batches * batch.micro * batch.instances, validation.size))

    session.stop_if_asked("before validation")
    if backend.compiles:
        session.emit(Waiting("compiling, attaching to IPUs and validating"))
    local = backend.evaluate(job.data[Split.VALIDATION], subject.weights, progress)
    rows = job.group.sum(_in_global_order(local, job.plan))[: validation.size]
    if not np.isfinite(rows).all():
        hint = "the run had diverged; try an earlier checkpoint"
        raise RunError(f"the outputs of {path or 'the model'} are not finite", hint)
    label, predicted, confidence, loss, rank = rows.T
    predictions = Predictions(label.astype(int), predicted.astype(int), confidence, loss, rank)
    record = EvalRecord(
        subject.update,
        subject.epoch,
        predictions.mean_loss,
        predictions.accuracy,
        len(rows),
        str(path) if path else None,
        predictions.top5_accuracy,
    )
    is_foreign = path is not None and not (session.folder and session.folder.wrote(path))
    session.record(record, of_this_run=not is_foreign)
    return Evaluation(record, predictions)


def _in_global_order(local: Array, plan: Plan) -> Array:
    """Put this instance's rows, one for each image, in their places among zeros."""
    assert plan.validation is not None
    batch, columns = plan.validation.batch, local.shape[-1]
    steps = local.reshape(-1, batch.local_replicas * batch.micro, columns)
    everyone = np.zeros((len(steps), batch.instances, *steps.shape[1:]), local.dtype)
    everyone[:, plan.launch.instance] = steps
    return everyone.reshape(-1, columns)
