"""A run from top to bottom: check, train, validate."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, NamedTuple

import numpy as np

from ipucli.checkpoints.lookup import Checkpoint, checkpoints_in
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, RunError
from ipucli.datasets.catalogue import Split
from ipucli.engine.backends.choice import open_backend
from ipucli.engine.backends.interface import Backend
from ipucli.engine.events import DeviceChosen, Emit, StopFlag, Validating, Waiting
from ipucli.engine.job import Job
from ipucli.engine.session import Session
from ipucli.engine.training import Trainer
from ipucli.models.initial_weights import initial_weights
from ipucli.planning.plan import Plan
from ipucli.reporting.metrics import EvalRecord
from ipucli.reporting.predictions import Predictions


class Evaluation(NamedTuple):
    record: EvalRecord
    predictions: Predictions


def train(job: Job, emit: Emit, stop: StopFlag) -> None:
    plan, config, session = job.plan, job.plan.config, Session(job, emit, stop)
    if not plan.training and not plan.validation:
        return
    _check_weights_to_validate(plan)
    if plan.training:
        session.open_folder()
    backend = _open_backend(session)

    if plan.training:
        trainer, steps = Trainer(session, backend), plan.training.steps
        weights = trainer.run().weights
        about = (steps.total_updates, steps.epoch(steps.total_updates), trainer.last_checkpoint)
    if not plan.validation:
        return

    if config.checkpoint_input_dir:
        for checkpoint in checkpoints_in(Path(config.checkpoint_input_dir)):
            weights = checkpoint.weights_for(plan.graph, config.model_name)
            _validate(
                session, backend, weights, checkpoint.update, checkpoint.epoch, checkpoint.path
            )
    elif plan.training:
        _validate(session, backend, weights, *about)
    else:  # Synthetic data, where only the speed is of interest.
        _validate(session, backend, initial_weights(plan.graph, config.seed or 0), 0, 0.0, None)
    if config.clean_dir and session.folder:
        session.folder.delete_checkpoints()


def evaluate(job: Job, checkpoint: Checkpoint, emit: Emit, stop: StopFlag) -> Evaluation:
    session = Session(job, emit, stop)
    weights = checkpoint.weights_for(job.plan.graph, job.plan.config.model_name)
    backend = _open_backend(session)
    return _validate(
        session, backend, weights, checkpoint.update, checkpoint.epoch, checkpoint.path
    )


def _open_backend(session: Session) -> Backend:
    session.emit(Waiting("loading TensorFlow"))
    backend = open_backend(session.job.plan, session.job.group)
    session.emit(DeviceChosen(backend.description))
    return backend


def _check_weights_to_validate(plan: Plan) -> None:
    """Find out now, and not after training, that validation has nothing to read."""
    config = plan.config
    if not plan.validation:
        return
    if not config.checkpoint_input_dir:
        if not plan.training and not config.synthetic_data:
            hint = "set checkpoint-input-dir, or use `ipucli eval`"
            raise CheckError("training is off, so there are no weights to validate", hint)
        return
    folder, output = Path(config.checkpoint_input_dir), config.checkpoint_output_dir
    will_be_filled = output and plan.training and plan.training.steps.checkpoint_count
    if not (will_be_filled and folder.resolve() == Path(output or "").resolve()):
        for checkpoint in checkpoints_in(folder):
            checkpoint.weights_for(plan.graph, config.model_name)


def _validate(
    session: Session,
    backend: Backend,
    weights: Mapping[str, Array],
    update: int | None,
    epoch: float | None,
    path: Path | None,
) -> Evaluation:
    job, validation = session.job, session.job.plan.validation
    assert validation is not None
    batch = validation.batch

    def progress(micro_batches: int) -> None:
        session.stop_if_asked("during validation")
        session.emit(Validating(micro_batches * batch.micro * batch.instances, validation.size))

    local = backend.evaluate(job.data[Split.VALIDATION], weights, progress)
    rows = job.group.sum(_in_global_order(local, job.plan))[: validation.size]
    if not np.isfinite(rows).all():
        hint = "the run had diverged; try an earlier checkpoint"
        raise RunError(f"the outputs of {path or 'the model'} are not finite", hint)
    label, predicted, confidence, loss = rows.T
    predictions = Predictions(label.astype(int), predicted.astype(int), confidence, loss)
    loss, accuracy = predictions.mean_loss, predictions.accuracy
    record = EvalRecord(update, epoch, loss, accuracy, len(rows), str(path) if path else None)
    session.record(record)
    return Evaluation(record, predictions)


def _in_global_order(local: Array, plan: Plan) -> Array:
    """Put this instance's rows, one for each image, in their places among zeros."""
    assert plan.validation is not None
    batch, columns = plan.validation.batch, local.shape[-1]
    steps = local.reshape(-1, batch.local_replicas * batch.micro, columns)
    everyone = np.zeros((len(steps), batch.instances, *steps.shape[1:]), local.dtype)
    everyone[:, plan.launch.instance] = steps
    return everyone.reshape(-1, columns)
