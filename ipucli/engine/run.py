"""A run from top to bottom: check, train, validate."""

from __future__ import annotations

import time
from pathlib import Path

from ipucli.checkpoints.file import State
from ipucli.checkpoints.lookup import Checkpoint, checkpoints_in
from ipucli.core.errors import CheckError
from ipucli.datasets.catalogue import Split
from ipucli.engine.backends.choice import open_backend
from ipucli.engine.backends.interface import Backend
from ipucli.engine.events import Compiled, DeviceChosen, Emit, Saved, StopFlag, Waiting
from ipucli.engine.job import Job
from ipucli.engine.job_data import check_weights_to_validate
from ipucli.engine.session import Session
from ipucli.engine.training import Trainer
from ipucli.engine.validation import Evaluation, Subject, validate
from ipucli.models.initial_weights import initial_weights
from ipucli.planning.plan import Plan
from ipucli.reporting.predictions import check_csv_place


def train(job: Job, emit: Emit, stop: StopFlag) -> None:
    plan, session = job.plan, Session(job, emit, stop)
    if not plan.training and not plan.validation:
        return
    with session.keeping_device_errors():
        if plan.config.compile_only:
            _compile(session)
        else:
            _train_and_validate(session)


def evaluate(
    job: Job, checkpoint: Checkpoint, emit: Emit, stop: StopFlag, csv: Path | None = None
) -> Evaluation:
    if job.plan.config.compile_only:
        hint = "use `ipucli train --compile-only --no-training`"
        raise CheckError("with compile-only, eval would score nothing", hint)
    if csv and job.group.rank == 0:
        check_csv_place(csv)
    session, subject = Session(job, emit, stop), Subject.of(checkpoint, job.plan)
    job.group.check_same("the checkpoint", checkpoint.path.name)
    with session.keeping_device_errors():
        evaluation = validate(session, _open_backend(session), subject)
    if csv and job.group.rank == 0:
        evaluation.predictions.write_csv(csv)
        emit(Saved(csv))
    return evaluation


def _train_and_validate(session: Session) -> None:
    plan, config = session.job.plan, session.job.plan.config
    check_weights_to_validate(plan)
    if config.checkpoint_output_dir and plan.training:
        session.open_folder()  # A folder that the user named may be refused, so it comes first.
    backend = _open_backend(session)
    if plan.training and not session.folder:
        session.open_folder()

    last = Trainer(session, backend).run() if plan.training else None
    if not plan.validation:
        return
    if config.checkpoint_input_dir:
        checkpoints = checkpoints_in(Path(config.checkpoint_input_dir))
        session.job.group.check_same("the checkpoints", [c.path.name for c in checkpoints])
        for checkpoint in checkpoints:
            validate(session, backend, Subject.of(checkpoint, plan))
    else:  # Untrained weights are scored only on synthetic data, to measure the speed.
        validate(session, backend, last or Subject(_first_state(plan).weights, 0, 0.0, None))
    session.stop_if_asked("after validation")
    if config.clean_dir and session.folder:
        session.folder.delete_checkpoints()


def _compile(session: Session) -> None:
    """One execution of each phase, which the SDK compiles into its cache and does not run."""
    plan, data, backend = session.job.plan, session.job.data, _open_backend(session)
    state, began = _first_state(plan), time.perf_counter()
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


def _first_state(plan: Plan) -> State:
    return State(initial_weights(plan.graph, plan.config.seed or 0), {})


def _open_backend(session: Session) -> Backend:
    job = session.job
    session.emit(Waiting("loading TensorFlow"))
    backend = open_backend(job.plan, job.group, on_ipu=job.backend.on_ipu)
    job.group.started()
    session.emit(DeviceChosen(backend.description))
    return backend
