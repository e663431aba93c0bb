"""A run from top to bottom: check, resume, train, validate."""

from __future__ import annotations

import time
from typing import Iterator, Sequence

from ipucli.checkpoints.lookup import Checkpoint, checkpoints_in
from ipucli.core.errors import CheckError, DamageError
from ipucli.datasets.catalogue import Split
from ipucli.engine.backends.choice import open_backend
from ipucli.engine.backends.interface import Backend
from ipucli.engine.events import Compiled, DeviceChosen, Emit, Finished, StopFlag, Waiting
from ipucli.engine.job import Job
from ipucli.engine.job_data import check_weights_to_validate, local_path
from ipucli.engine.resuming import Start, first_start
from ipucli.engine.session import Session
from ipucli.engine.training import Trainer
from ipucli.engine.validation import Evaluation, Subject, validate
from ipucli.reporting.metrics import SweepRecord


def train(job: Job, emit: Emit, stop: StopFlag, *, force: bool = False) -> None:
    """With `force`, a run is resumed even though its mathematics has changed."""
    plan, session = job.plan, Session(job, emit, stop)
    if not plan.training and not plan.validation:
        return
    with session.running():
        if plan.config.compile_only:
            _compile(session)
            return
        check_weights_to_validate(plan)
        if plan.training:
            _train(session, force=force)
        elif plan.config.checkpoint_input_dir:
            session.open_reporters()
            _validate_folder(session, _open_backend(session))
        else:  # Untrained weights are scored only on synthetic data, to measure the speed.
            weights = first_start(plan)[0].state.weights
            validate(session, _open_backend(session), Subject(weights, 0, 0.0, None))
        if plan.validation:
            _finish(session)


def evaluate(
    job: Job, checkpoints: Sequence[Checkpoint], emit: Emit, stop: StopFlag
) -> Iterator[Evaluation]:
    """One model serves them all, so it is compiled once."""
    if job.plan.config.compile_only:
        hint = "use `ipucli train --compile-only --no-training`"
        raise CheckError("with compile-only, eval would score nothing", hint)
    session = Session(job, emit, stop)
    job.group.check_same("the checkpoints", [each.path.name for each in checkpoints])
    whole, faults = [], []
    for checkpoint in checkpoints:  # Find a wrong or damaged one now, and not after an hour.
        try:
            checkpoint.weights_for(job.plan.graph, job.plan.config.model_name)
            whole.append(checkpoint)
        except DamageError as error:
            faults.append(error)
    job.group.check_same("the whole checkpoints", len(whole))
    with session.running():
        if whole:
            backend = _open_backend(session)
            session.open_reporters()
        for checkpoint in whole:
            yield validate(session, backend, Subject.of(checkpoint, job.plan))
        if faults:
            raise DamageError("; ".join(fault.message for fault in faults), faults[0].hint)
        _finish(session)


def _train(session: Session, *, force: bool) -> None:
    plan, config = session.job.plan, session.job.plan.config
    assert plan.training is not None
    total = plan.training.steps.total_updates
    # What can be refused comes before TensorFlow loads, and a new folder is made only after.
    fresh = None if config.resume else first_start(plan)
    start = session.open_folder(force=force) if config.checkpoint_output_dir else None
    if _has_nothing_to_do(session, start):
        session.emit(Finished(start.update if start else total, total))
        return
    if start is None:
        start, notes = fresh or first_start(plan)
        session.report(notes)
    backend = _open_backend(session)
    if not session.folder:
        session.open_folder()
    assert session.folder is not None
    session.folder.write_config()
    session.open_reporters()

    trainer = Trainer(session, backend, start)
    trainer.run()
    if plan.validation and config.checkpoint_input_dir:
        _validate_folder(session, backend)
    elif plan.validation:
        trainer.validate()
    trainer.summarise()


def _has_nothing_to_do(session: Session, start: Start | None) -> bool:
    plan = session.job.plan
    assert plan.training is not None
    total = plan.training.steps.total_updates
    if start is None:
        return session.has_scored(total)
    is_scored = session.has_scored(start.update) and not plan.config.checkpoint_input_dir
    return start.update >= total and (is_scored or not plan.validation)


def _validate_folder(session: Session, backend: Backend) -> None:
    plan, folder = session.job.plan, session.folder
    place = plan.config.checkpoint_input_dir or ""
    is_own_folder = folder and place == plan.config.checkpoint_output_dir
    checkpoints = checkpoints_in(
        folder.path if folder and is_own_folder else local_path(place, plan)
    )
    session.job.group.check_same("the checkpoints", [each.path.name for each in checkpoints])
    for checkpoint in checkpoints:
        is_own = folder and folder.wrote(checkpoint.path)
        if not (is_own and session.has_scored(checkpoint.update)):
            validate(session, backend, Subject.of(checkpoint, plan))


def _finish(session: Session) -> None:
    config = session.job.plan.config
    if config.sweep:
        session.record(SweepRecord.of(session.scores, config.target_accuracy))
    if config.clean_dir and session.folder:
        session.stop_if_asked("after validation")
        session.folder.delete_checkpoints()


def _compile(session: Session) -> None:
    """One execution of each phase, which the SDK compiles into its cache and does not run."""
    plan, data, backend = session.job.plan, session.job.data, _open_backend(session)
    state, began = first_start(plan)[0].state, time.perf_counter()
    if plan.training:
        session.emit(Waiting("compiling training"))
        backend.prepare_training(data[Split.TRAIN])
        backend.load(state)
        backend.train(0, plan.training.steps.updates_per_execution, lambda _: False)
        session.stop_if_asked("after compiling training")
    if plan.validation:
        session.emit(Waiting("compiling validation"))
        backend.evaluate(data[Split.VALIDATION], state.weights, lambda _: None)
    session.emit(Compiled(time.perf_counter() - began))


def _open_backend(session: Session) -> Backend:
    job = session.job
    session.emit(Waiting("loading TensorFlow"))
    backend = open_backend(job.plan, job.group, on_ipu=job.backend.on_ipu)
    job.group.started()
    session.emit(DeviceChosen(backend.description))
    return backend
