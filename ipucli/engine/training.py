"""What happens between two executions, on every back end: log, save, validate, stop."""

from __future__ import annotations

import time
from dataclasses import astuple
from pathlib import Path
from signal import SIGALRM

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.core.errors import CheckError, RunError
from ipucli.datasets.catalogue import Split
from ipucli.engine.backends.interface import Backend, Execution
from ipucli.engine.events import (
    Began,
    Compiled,
    EpochEnded,
    StoppedError,
    Summary,
    Trained,
    Waiting,
)
from ipucli.engine.resuming import Start
from ipucli.engine.session import Session
from ipucli.engine.tally import Tally
from ipucli.engine.validation import Subject, validate
from ipucli.reporting.metrics import TrainRecord
from ipucli.reporting.scores import best_score


class Trainer:
    """Trains from a Start to the end of the Plan.

    A checkpoint comes before the validation of its update, so a resumed run may owe that one.
    """

    def __init__(self, session: Session, backend: Backend, start: Start) -> None:
        self._session, self._backend, self._plan = session, backend, session.job.plan
        assert self._plan.training is not None
        self._steps, self._curve = self._plan.training.steps, self._plan.training.curve
        self._update, self._state = start.update, start.state
        self._saved: tuple[int, Path | None] = start.update, start.path
        self._unlogged, self._epoch = (Tally(*start.memo.get(k, ())) for k in ("log", "epoch"))
        self._monitored: list[float] = [*start.memo.get("monitored", ())]
        self._epoch_seconds, self._compiling, self._rate_factor = 0.0, backend.compiles, 1.0
        self._whole, self._seconds = Tally(), 0.0
        self._seconds_to_execute = self._seconds_to_validate = 0.0
        self._stopped: StoppedError | None = None

    def run(self) -> None:
        session, steps = self._session, self._steps
        if self._update >= steps.total_updates:
            return
        session.emit(Waiting("building the model"))
        self._backend.prepare_training(session.job.data[Split.TRAIN])
        self._backend.load(self._state)
        self._follow_plateau()
        if self._plan.config.mlperf_logging:
            self._compile_beforehand()
        if (number := session.agreed_signal()) == SIGALRM:  # Starting again would end the same.
            raise CheckError("the time limit passed before training began", "raise time-limit")
        if number:
            raise StoppedError(number, "before training began")
        session.emit(Began())
        began = time.monotonic()
        while self._update < steps.total_updates:
            if steps.validates_at(self._update):
                self._validate_on_the_way()
            if self._compiling:
                session.emit(
                    Waiting("compiling, attaching to IPUs and running the first execution")
                )
            self._backend.train(
                self._update, steps.stretch_end(self._update), self._after_execution
            )
            if self._stopped:
                raise self._stopped
            self._state = self._finite_state()
        self._seconds = time.monotonic() - began

    def summarise(self) -> None:
        session, whole = self._session, self._whole
        speed = self._plan.batch.size / whole.mean("seconds") if whole.updates else 0
        session.emit(Summary(best_score(session.scores), self._seconds, speed, self._place))
        session.report(self._backend.findings())

    def validate(self) -> None:
        """Score the weights as they are, unless that is on record."""
        update, (saved, path) = self._update, self._saved
        if self._session.has_scored(update):
            return
        path = path if saved == update else None
        subject = Subject(self._state.weights, update, self._steps.epoch(update), path)
        try:
            self._session.stop_if_asked("before validation", self._seconds_to_validate)
            began = time.monotonic()
            validate(self._session, self._backend, subject)
            self._seconds_to_validate = time.monotonic() - began
            if update < self._steps.total_updates:  # On IPUs, the next chance is far off.
                self._session.stop_if_asked("after validation", self._seconds_to_execute)
        except StoppedError as stopped:
            if not path:
                self._save(self._state)
            raise self._stop(stopped.signal) from None

    def _compile_beforehand(self) -> None:
        """An execution that is thrown away, so that the clock does not see the compiler."""
        backend, began, state = self._backend, time.monotonic(), self._backend.state()
        self._session.emit(Waiting("compiling"))
        backend.train(self._update, self._steps.stretch_end(self._update), lambda _: False)
        backend.load(state)
        self._compiling = False
        self._session.emit(Compiled(time.monotonic() - began))

    @property
    def _place(self) -> str:
        assert self._session.folder is not None
        return self._plan.config.checkpoint_output_dir or str(self._session.folder.path)

    def _validate_on_the_way(self) -> None:
        self.validate()
        if (plateau := self._curve.plateau) and plateau.follows_validation:
            score = next(s for s in self._session.own_scores[::-1] if s.update == self._update)
            self._follow_plateau(getattr(score, plateau.monitor[len("val_") :]))

    def _after_execution(self, execution: Execution) -> bool:
        session, steps = self._session, self._steps
        start, update, self._update = self._update, execution.stop, execution.stop
        if self._compiling:
            self._compiling = False
            session.emit(Compiled(execution.seconds))
        if not (finite := np.isfinite(execution.losses)).all():
            raise self._diverged(f"the loss of update {start + 1 + int(finite.argmin()):,} is")
        session.emit(Trained(self._summary(Tally().add(execution))))
        self._unlogged.add(execution)
        self._whole.add(execution)
        if steps.logs_at(update):
            session.record(self._summary(self._unlogged))
            self._unlogged = Tally()
        self._time_epochs(start, execution)
        if (plateau := self._curve.plateau) and not plateau.follows_validation:
            self._epoch.add(execution)
            if update % steps.updates_per_epoch == 0:
                self._follow_plateau(self._epoch.mean(plateau.monitor))
                self._epoch = Tally()
        # After the last update, only validation is left, and that looks for itself.
        self._seconds_to_execute = execution.seconds if update < steps.total_updates else 0
        signal = session.agreed_signal(self._seconds_to_execute)
        if steps.saves_at(update) or signal:
            self._save(self._finite_state())
        self._stopped = self._stop(signal) if signal else None
        return not signal

    def _follow_plateau(self, *latest: float) -> None:
        if plateau := self._curve.plateau:
            self._monitored += latest
            self._rate_factor = plateau.rate_after(self._monitored) / (plateau.lr or 1)
            self._backend.scale_rates(self._rate_factor)

    def _save(self, state: State) -> None:
        tallies = {"log": astuple(self._unlogged), "epoch": astuple(self._epoch)}
        memo = {**tallies, "monitored": self._monitored}
        self._saved = self._update, self._session.save(self._update, state, memo)

    def _stop(self, signal: int) -> StoppedError:
        where = f"after update {self._update:,}, which is saved in {self._saved[1]}"
        return StoppedError(signal, where, self._place)

    def _summary(self, tally: Tally) -> TrainRecord:
        return TrainRecord(
            update=self._update,
            epoch=self._steps.epoch(self._update),
            loss=tally.mean("loss"),
            accuracy=tally.mean("accuracy"),
            lr=self._curve.rate(self._update - 1) * self._rate_factor,
            samples_per_second=self._plan.batch.size / tally.mean("seconds"),
            extras={name: total / tally.updates for name, total in tally.extras.items()},
        )

    def _time_epochs(self, start: int, execution: Execution) -> None:
        """An execution that spans epochs shares its time among them."""
        per_epoch = self._steps.updates_per_epoch
        per_update = execution.seconds / len(execution.losses)
        for end in range(start + per_epoch - start % per_epoch, execution.stop + 1, per_epoch):
            seconds = self._epoch_seconds + (end - start) * per_update
            self._session.emit(EpochEnded(end // per_epoch, seconds))
            start, self._epoch_seconds = end, 0.0
        self._epoch_seconds += (execution.stop - start) * per_update

    def _finite_state(self) -> State:
        """The last update can ruin the weights before any loss shows it."""
        state = self._of_first_replica(self._backend.state())
        for name, array in (*state.weights.items(), *state.optimizer.items()):
            if not np.isfinite(array).all():
                raise self._diverged(f"after update {self._update:,}, {name} is")
        return state

    def _of_first_replica(self, state: State) -> State:
        """Only what layers assign to themselves, as Keras's batch norm does, can differ."""
        from ipucli.engine.statistics import statistic_names  # It loads TensorFlow.

        group, weights = self._session.job.group, dict(state.weights)
        if group.size > 1:
            statistics = (name for name, w in self._plan.graph.weights.items() if w.statistic)
            for name in sorted(set(statistics) - statistic_names(self._plan)):
                own = weights[name]
                weights[name] = group.sum(np.zeros_like(own) if group.rank else own)
        return state._replace(weights=weights)

    def _diverged(self, subject: str) -> RunError:
        hint = "lower the learning rate, or add a warm-up"
        if self._plan.config.nanoo:
            hint += "; or lower loss-scaling, if fp-exceptions shows that a gradient overflows"
        if path := self._saved[1]:
            hint += f"; the last good checkpoint is {path}"
        return RunError(f"{subject} not finite", hint)
