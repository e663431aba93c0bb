"""What happens between two executions, on every back end: log, save, stop."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.core.errors import RunError
from ipucli.datasets.catalogue import Split
from ipucli.engine.backends.interface import Backend, Execution
from ipucli.engine.events import Compiled, EpochEnded, StoppedError, Trained, Waiting
from ipucli.engine.session import Session
from ipucli.engine.validation import Subject
from ipucli.models.initial_weights import initial_weights
from ipucli.models.operations import BatchNorm
from ipucli.reporting.metrics import TrainRecord


class Trainer:
    """Trains from the seed's first weights to the end of the Plan."""

    def __init__(self, session: Session, backend: Backend) -> None:
        self._session, self._backend, self._plan = session, backend, session.job.plan
        assert self._plan.training is not None
        self._steps, self._rate = self._plan.training.steps, self._plan.training.curve.rate
        self._unlogged: list[Execution] = []
        self._epoch_seconds, self._compiling = 0.0, backend.compiles
        self._stopped: StoppedError | None = None
        self.last_checkpoint: Path | None = None

    def run(self) -> Subject:
        session, seed = self._session, self._plan.config.seed
        assert seed is not None
        session.emit(Waiting("building the model"))
        self._backend.prepare_training(session.job.data[Split.TRAIN])
        self._backend.load(State(initial_weights(self._plan.graph, seed), {}))
        session.stop_if_asked("before training began")
        if self._compiling:
            session.emit(Waiting("compiling, attaching to IPUs and running the first execution"))
        self._backend.train(0, self._steps.total_updates, self._after_execution)
        if self._stopped:
            raise self._stopped
        end = self._steps.total_updates
        weights = self._finite_state(end).weights
        return Subject(weights, end, self._steps.epoch(end), self.last_checkpoint)

    def _after_execution(self, execution: Execution) -> bool:
        session, steps, update = self._session, self._steps, execution.stop
        start = update - len(execution.losses)
        if self._compiling:
            self._compiling = False
            session.emit(Compiled(execution.seconds))
        if not (finite := np.isfinite(execution.losses)).all():
            raise self._diverged(f"the loss of update {start + 1 + int(finite.argmin()):,} is")
        session.emit(Trained(self._summary([execution])))
        if steps.updates_per_log:
            self._unlogged.append(execution)
        if steps.logs_at(update):
            session.record(self._summary(self._unlogged))
            self._unlogged = []
        self._time_epochs(start, execution)
        signal = session.agreed_signal()
        if steps.saves_at(update) or signal:
            self.last_checkpoint = session.save(update, self._finite_state(update))
        if signal:
            message = f"stopped after update {update:,}, which is saved in {self.last_checkpoint}"
            self._stopped = StoppedError(signal, message)
        return not signal

    def _summary(self, executions: list[Execution]) -> TrainRecord:
        update = executions[-1].stop
        losses = np.concatenate([execution.losses for execution in executions])
        accuracies = np.concatenate([execution.accuracies for execution in executions])
        seconds = sum(execution.seconds for execution in executions)
        return TrainRecord(
            update=update,
            epoch=self._steps.epoch(update),
            loss=float(losses.mean(dtype=np.float64)),
            accuracy=float(accuracies.mean(dtype=np.float64)),
            lr=self._rate(update - 1),
            samples_per_second=len(losses) * self._plan.batch.size / seconds,
        )

    def _time_epochs(self, start: int, execution: Execution) -> None:
        """An execution that spans epochs shares its time among them."""
        per_epoch, per_update = (
            self._steps.updates_per_epoch,
            execution.seconds / len(execution.losses),
        )
        for end in range(start + per_epoch - start % per_epoch, execution.stop + 1, per_epoch):
            seconds = self._epoch_seconds + (end - start) * per_update
            self._session.emit(EpochEnded(end // per_epoch, seconds))
            start, self._epoch_seconds = end, 0.0
        self._epoch_seconds += (execution.stop - start) * per_update

    def _finite_state(self, update: int) -> State:
        """The last update can ruin the weights before any loss shows it."""
        state = self._of_first_replica(self._backend.state())
        for name, array in state.weights.items():
            if not np.isfinite(array).all():
                raise self._diverged(f"after update {update:,}, {name} is")
        return state

    def _of_first_replica(self, state: State) -> State:
        """Only the moving statistics of Keras's own batch norm differ between instances."""
        group, weights = self._session.job.group, dict(state.weights)
        for layer in self._plan.graph.layers if group.size > 1 else ():
            if isinstance(layer.operation, BatchNorm) and not layer.operation.by_optimizer:
                for name in (f"{layer.name}/moving_mean", f"{layer.name}/moving_variance"):
                    own = weights[name]
                    weights[name] = group.sum(np.zeros_like(own) if group.rank else own)
        return state._replace(weights=weights)

    def _diverged(self, subject: str) -> RunError:
        hint = "lower the learning rate, or add a warm-up"
        if self.last_checkpoint:
            hint += f"; the last good checkpoint is {self.last_checkpoint}"
        return RunError(f"{subject} not finite", hint)
