"""A running job's ties to the world: its folder, its listeners and its stop flag."""

from __future__ import annotations

import contextlib
import secrets
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

from ipucli.checkpoints.file import Header, Progress, State
from ipucli.checkpoints.folder import RunFolder
from ipucli.config.writer import config_yaml
from ipucli.core.errors import DeviceError, MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.engine.events import Emit, Event, FolderChosen, Resumed, Saved, StopFlag, StoppedError
from ipucli.engine.job import Job
from ipucli.engine.opening import open_folder
from ipucli.engine.reporters import Reporters
from ipucli.engine.resuming import Start
from ipucli.reporting.metrics import EvalRecord, Record, append_record
from ipucli.reporting.scores import best_score

_SECONDS_TO_EXIT = 3


class Session:
    """Until `open_folder`, it writes nothing. Every instance makes the same calls.

    `scores` are all validations, and `own_scores` those of this run's weights. Both include what
    came before it was resumed.
    """

    def __init__(self, job: Job, emit: Emit, stop: StopFlag) -> None:
        self.job, self._emit, self._stop = job, emit, stop
        self.folder: RunFolder | None = None
        self.scores: list[EvalRecord] = []
        self.own_scores: list[EvalRecord] = []
        self._held = contextlib.ExitStack()
        self._reporters: Reporters | None = None
        self._config_text = config_yaml(job.plan.config)
        self._run_id, self._seconds_to_save = secrets.token_hex(8), 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        failed = True
        with self._held:
            try:
                yield
                failed = False
            except DeviceError as error:
                self._keep_whole(error)
                raise
            finally:
                if self._reporters:
                    self._reporters.close(failed=failed)
                fault = self.folder.upload() if self.folder else None
                if fault and failed:
                    self._warn_of(fault)
        if fault and self.folder:
            hint = f"the run is whole in {self.folder.path}; --resume sends it once the URL works"
            raise MachineError(fault.message, hint)

    def open_folder(self, *, force: bool = False) -> Start | None:
        """Returns where to resume."""
        self.folder, start, scores, findings = open_folder(self.job, self._held, force=force)
        self.scores, self.own_scores = [*scores], scores
        while (name := self._best()) and (fault := self.folder.disown_if_damaged(name)):
            findings.append(Finding("damaged-checkpoint", Severity.WARNING, fault.message))
        self.folder.best = name
        self.emit(FolderChosen(self.folder.path))
        if start and start.path:
            self._run_id = start.memo.get("run", self._run_id)
            self.emit(Resumed(start.path, start.update))
        self.report(findings)
        return start

    def open_reporters(self) -> None:
        if self.job.group.rank == 0:
            folder = self.folder.path if self.folder else None
            self._reporters = Reporters(self.job.plan, self._run_id, folder, self._emit)

    def emit(self, event: Event) -> None:
        self._emit(event)
        if self._reporters:
            self._reporters.hear(event)

    def report(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if not self.job.ignores(finding):
                self.emit(finding)

    def record(self, record: Record, *, of_this_run: bool = True) -> None:
        if self.folder and self.folder.is_writer and of_this_run:
            self.folder.check_lock()
            append_record(self.folder.metrics, record)
        if isinstance(record, EvalRecord):
            self.scores.append(record)
            if of_this_run:
                self.own_scores.append(record)
            if self.folder:
                self.folder.best = self._best()
                self.folder.prune()
        self.emit(record)

    def has_scored(self, update: int | None) -> bool:
        return update is not None and any(score.update == update for score in self.own_scores)

    def save(self, update: int, state: State, memo: Mapping[str, Any]) -> Path:
        plan, began = self.job.plan, time.monotonic()
        assert self.folder is not None
        assert plan.training is not None
        assert plan.config.seed is not None
        progress = Progress(plan.config.seed, update, plan.training.steps.epoch(update))
        header = Header(self._config_text, progress, {**memo, "run": self._run_id})
        path = self.folder.save(header, state)
        if fault := self.folder.upload():
            self._warn_of(fault)
        self.job.group.barrier()  # An instance that left now would have the writer killed.
        self._seconds_to_save = time.monotonic() - began
        self.emit(Saved(path))
        return path

    def agreed_signal(self, next_seconds: float = 0) -> int:
        """The signal that any instance has had, so that all stop at the same update.

        It is SIGALRM if a further step of `next_seconds`, and a save, might pass the time limit.
        """
        limit, number = self.job.plan.config.time_limit, self._stop.signal
        needed = 1.25 * next_seconds + 2 * self._seconds_to_save + _SECONDS_TO_EXIT
        if not number and limit and time.monotonic() - self.job.began + needed > limit:
            number = int(signal.SIGALRM)
        return max(self.job.group.gather(number))

    def stop_if_asked(self, when: str, next_seconds: float = 0) -> None:
        if number := self.agreed_signal(next_seconds):
            raise StoppedError(number, when)

    def _keep_whole(self, error: DeviceError) -> None:
        """A compiler's error runs to pages. They go into a file, which the hint then names."""
        with contextlib.suppress(OSError):  # The error itself matters more than its copy.
            folder = self.folder.path if self.folder else Path(tempfile.mkdtemp("-ipucli"))
            path = folder / f"device-error-{self.job.group.rank}.txt"
            path.write_text(error.raw, encoding="utf-8")
            error.hint = "; ".join(filter(None, [error.hint, f"the whole error is in {path}"]))

    def _warn_of(self, fault: MachineError) -> None:
        message = f"{fault.message}; the files stay here until they are sent"
        self.report([Finding("upload-failed", Severity.WARNING, message, fault.hint)])

    def _best(self) -> str | None:
        """The name of the best of the checkpoints that this run still has."""
        names = self.folder.names if self.folder else set()
        best = best_score(s for s in self.own_scores if Path(s.checkpoint or "").name in names)
        return Path(best.checkpoint or "").name if best else None
