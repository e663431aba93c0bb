"""A running job's ties to the world: its folder, its listener and its stop flag."""

from __future__ import annotations

import contextlib
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

from ipucli.checkpoints.file import Header, Progress, State
from ipucli.checkpoints.folder import RunFolder, check_usable, new_folder
from ipucli.checkpoints.lock import FolderLock
from ipucli.checkpoints.writers import is_first_in
from ipucli.config.writer import config_yaml
from ipucli.core.errors import DeviceError
from ipucli.core.findings import Finding, Severity
from ipucli.engine import resuming
from ipucli.engine.events import Emit, FolderChosen, Resumed, Saved, StopFlag, StoppedError
from ipucli.engine.job import Job
from ipucli.engine.resuming import Start
from ipucli.reporting.metrics import EvalRecord, Record, SweepRecord, append_record, keep_records
from ipucli.reporting.scores import best_score, recorded_scores

_SECONDS_TO_EXIT = 3


class Session:
    """Until `open_folder`, it writes nothing. Every instance makes the same calls.

    `scores` are the run's validations, those from before it was resumed included.
    """

    def __init__(self, job: Job, emit: Emit, stop: StopFlag) -> None:
        self.job, self.emit, self._stop = job, emit, stop
        self.folder: RunFolder | None = None
        self.scores: list[EvalRecord] = []
        self._lock: FolderLock | None = None
        self._config_text = config_yaml(job.plan.config)
        self._seconds_to_save = 0.0

    def open_folder(self, *, force: bool = False) -> Start | None:
        """Returns where to resume. Nothing in the folder changes unless the run may go on."""
        config, group = self.job.plan.config, self.job.group
        chosen = config.checkpoint_output_dir
        if not chosen:
            chosen = group.agree(str(new_folder(self.job.name)) if group.rank == 0 else "")
        path = Path(chosen)
        is_writer = is_first_in(path, group)
        self._lock = FolderLock(path) if is_writer else None
        check_usable(path, resume=config.resume)
        group.barrier()
        found = resuming.find_newest(path, group) if config.resume else None
        start, findings = self._start_at(found, force=force) if found else (None, [])
        rank = group.rank if config.ckpt_all_instances else None
        keep = config.keep_checkpoint_max
        self.folder = RunFolder(path, self._config_text, keep, is_writer=is_writer, rank=rank)
        self.emit(FolderChosen(path))
        if found:
            self._take_over(self.folder, found, start.update if start else 0)
        if start and start.path:
            self.emit(Resumed(start.path, start.update))
        self.report(findings)
        return start

    def report(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if not self.job.ignores(finding):
                self.emit(finding)

    def record(self, record: Record, *, of_this_run: bool = True) -> None:
        if self.folder and self.folder.is_writer and of_this_run:
            self._check_lock()
            append_record(self.folder.metrics, record)
        if isinstance(record, EvalRecord):
            self.scores.append(record)
            self._spare_the_best()
        self.emit(record)

    def save(self, update: int, state: State, memo: Mapping[str, Any]) -> Path:
        plan, began = self.job.plan, time.monotonic()
        assert self.folder is not None
        assert plan.training is not None
        assert plan.config.seed is not None
        self._check_lock()
        progress = Progress(plan.config.seed, update, plan.training.steps.epoch(update))
        path = self.folder.save(Header(self._config_text, progress, memo), state)
        self.job.group.barrier()  # An instance that left now would have the writer killed.
        self._seconds_to_save = time.monotonic() - began
        self.emit(Saved(path))
        return path

    def agreed_signal(self, next_seconds: float = 0) -> int:
        """The signal that any instance has had, so that all stop at the same update.

        It is SIGALRM if a further step of `next_seconds`, and a save, might pass the time limit.
        """
        limit = self.job.plan.config.time_limit
        needed = 1.25 * next_seconds + 2 * self._seconds_to_save + _SECONDS_TO_EXIT
        is_late = limit is not None and time.monotonic() - self.job.began + needed > limit
        return max(self.job.group.gather(self._stop.signal or int(signal.SIGALRM) * is_late))

    def stop_if_asked(self, when: str) -> None:
        if number := self.agreed_signal():
            raise StoppedError(number, when)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A compiler's error runs to pages. They go into a file, which the hint then names."""
        try:
            yield
        except DeviceError as error:
            with contextlib.suppress(OSError):  # The error itself matters more than its copy.
                folder = self.folder.path if self.folder else Path(tempfile.mkdtemp("-ipucli"))
                path = folder / f"device-error-{self.job.group.rank}.txt"
                path.write_text(error.raw, encoding="utf-8")
                error.hint = "; ".join(filter(None, [error.hint, f"the whole error is in {path}"]))
            raise
        finally:
            if self._lock:
                self._lock.release()

    def _start_at(
        self, found: resuming.Found, *, force: bool
    ) -> tuple[Start | None, list[Finding]]:
        plan, (checkpoint, state, damaged) = self.job.plan, found
        findings = [
            Finding("damaged-checkpoint", Severity.WARNING, f"{each.fault}; it is set aside")
            for each in damaged
        ]
        if not (checkpoint and checkpoint.header and state):
            return None, findings
        changes = resuming.changes_since(checkpoint, plan.config)
        findings += resuming.check_changes(changes, plan, force=force)
        weights = checkpoint.fitted(state.weights, plan.graph, plan.config.model_name)
        _, progress, memo = checkpoint.header
        start = Start(state._replace(weights=weights), progress.update, memo, checkpoint.path)
        return start, findings

    def _take_over(self, folder: RunFolder, found: resuming.Found, update: int) -> None:
        """What was recorded after the checkpoint will be recorded again."""
        plan, group = self.job.plan, self.job.group
        assert plan.training is not None
        scores = group.agree(recorded_scores(folder.path))
        self.scores = [EvalRecord(*score) for score in scores]
        total = plan.training.steps.total_updates
        if not (found.checkpoint or found.damaged) and self.has_scored(total):
            update = total  # It has finished, and kept no checkpoint.
        self.scores = [score for score in self.scores if (score.update or 0) <= update]
        if folder.is_writer:
            keep_records(
                folder.metrics,
                lambda record: not isinstance(record, SweepRecord) and (record[0] or 0) <= update,
            )
        folder.take_over(plan.config.seed or 0, update, found.damaged)
        self._spare_the_best()

    def has_scored(self, update: int | None) -> bool:
        return update is not None and any(score.update == update for score in self.scores)

    def _spare_the_best(self) -> None:
        if folder := self.folder:
            saved = (
                s for s in self.scores if s.checkpoint and Path(s.checkpoint).name in folder.names
            )
            best = best_score(saved)
            folder.best = Path(best.checkpoint or "").name if best else None
            folder.prune()

    def _check_lock(self) -> None:
        if self._lock:
            self._lock.check()
