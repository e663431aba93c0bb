"""A job while it runs, with its listeners and its stop flag."""

from __future__ import annotations

import contextlib
import secrets
import tempfile
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Sequence

from ipucli.checkpoints.folder import RunFolder
from ipucli.checkpoints.metrics import RECORDS
from ipucli.core.errors import DeviceError
from ipucli.core.findings import Finding
from ipucli.engine import events
from ipucli.engine.backends import selection
from ipucli.engine.backends.interface import Backend
from ipucli.engine.prepare import Job
from ipucli.engine.stopping import StopFlag, Stopper
from ipucli.reporting.catalogue import wanted_reporters
from ipucli.reporting.reporter import ReportedRun, Reporter


class Run(NamedTuple):
    """`measured` are rates that go into the checkpoints, for `plan --like`."""

    job: Job
    listener: events.Emit
    stopper: Stopper
    measured: dict[str, float]
    reporters: Sequence[Reporter] = ()

    @classmethod
    def of(cls, job: Job, listener: events.Emit, stop: StopFlag) -> Run:
        return cls(job, listener, Stopper(job, stop), {})

    def emit(self, event: events.Event) -> None:
        """Tell the reporters, and then the listener, unless the config ignores it."""
        for reporter in self.reporters:
            _tell(reporter, event)
        if not (isinstance(event, Finding) and self.job.ignores(event)):
            self.listener(event)

    def emit_all(self, several: Iterable[events.Event]) -> None:
        for event in several:
            self.emit(event)

    def open_backend(self) -> Backend:
        job = self.job
        self.emit(events.Waiting("loading TensorFlow"))
        backend = selection.open_backend(
            job.plan, job.group, on_ipu=job.backend.on_ipu, tune_process=job.tune_process,
            on_features=self._follow_features,
        )  # fmt: skip
        job.group.started()
        self.emit(events.DeviceChosen(backend.description))
        return backend

    def _follow_features(self, done: int, total: int, seconds: float) -> None:
        self.emit(events.Extracting(done, total, seconds))
        if done < total:
            self.stopper.stop_if_asked("while computing features")
        elif seconds:
            self.measured.setdefault("features_per_second", total / seconds)

    @contextlib.contextmanager
    def reporting(
        self,
        folder: RunFolder | None = None,
        run_id: str = "",
        kinds: Sequence[type[Reporter]] = (),
    ) -> Iterator[Run]:
        """This run with its reporters open: those of `kinds`, or else all that the config wants."""
        plan, rank = self.job.plan, self.job.group.rank
        reported = ReportedRun(
            plan, run_id or new_run_id(), folder, rank, self.emit, self.stopper.is_stopping
        )
        reporters, failed = [], True
        with contextlib.ExitStack() as closing:
            for kind in kinds or wanted_reporters(plan.config):
                if reporter := kind.open(reported):
                    reporters.append(reporter)
                    closing.callback(lambda each: each.close(failed=failed), reporter)
            with self.keeping_device_errors(folder):
                yield self._replace(reporters=reporters)
            failed = False

    @contextlib.contextmanager
    def keeping_device_errors(self, folder: RunFolder | None = None) -> Iterator[None]:
        """A compiler's error runs to pages. They go into a file, which the hint then names."""
        try:
            yield
        except DeviceError as error:
            with contextlib.suppress(OSError):  # The error itself matters more than its copy.
                place = folder.path if folder else Path(tempfile.mkdtemp("-ipucli"))
                path = place / f"device-error-{self.job.group.rank}.txt"
                path.write_text(error.raw, encoding="utf-8")
                error.hint = "; ".join(filter(None, [error.hint, f"the whole error is in {path}"]))
            raise


def new_run_id() -> str:
    return secrets.token_hex(8)


def _tell(reporter: Reporter, event: events.Event) -> None:
    if isinstance(event, RECORDS):
        reporter.record(event)
    elif isinstance(event, events.Compiled):
        reporter.compiled(event.seconds)
    elif isinstance(event, events.Began):
        reporter.began()
    elif isinstance(event, events.Summary):
        reporter.trained(event.seconds)
