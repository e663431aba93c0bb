"""A job while it runs: its listeners, and how all its instances agree to stop."""

from __future__ import annotations

import contextlib
import itertools
import math
import secrets
import shlex
import tempfile
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Sequence

from ipucli.config.option import When
from ipucli.config.options import Config
from ipucli.core.arrays import Array
from ipucli.core.errors import DeviceError, Finding, IpucliError, MachineError, Severity
from ipucli.core.kinds import literal_path
from ipucli.core.text import count
from ipucli.core.urls import Url
from ipucli.datasets.catalogue import Split
from ipucli.datasets.samples import Unreadable
from ipucli.engine import events
from ipucli.engine.backends import selection
from ipucli.engine.backends.interface import Backend
from ipucli.engine.prepare import Job
from ipucli.planning.steps import SECONDS_TO_EXIT
from ipucli.reporting.catalogue import wanted_reporters
from ipucli.reporting.reporter import ReportedRun, Reporter
from ipucli.runs.folder import RunFolder
from ipucli.runs.metrics import RECORDS

# The number of SIGALRM, which Windows lacks.
OUT_OF_TIME = 14
_MOST_NAMED = 10
_MOST_OF_TRAINING, _MOST_OF_VALIDATION = 0.001, 0.01
# Weights that have seen a greater share of grey images since the last save are not saved.
_HARMLESS_SHARE = 0.01
_FIX = "`ipucli validate --check-data` names them all; mend that, and add --resume"


class StopFlag:
    """Set `signal` to a signal's number, and the run saves and ends at its next boundary."""

    signal = 0


class StoppedError(IpucliError):
    """`signal` may be OUT_OF_TIME. `folder` is where the run can be resumed."""

    def __init__(self, signal: int, when: str, folder: str | None = None) -> None:
        why = " for the time limit" if signal == OUT_OF_TIME else ""
        place = folder.written if isinstance(folder, Url) else literal_path(str(folder))
        again = f"--resume --checkpoint-output-dir {shlex.quote(place)}"
        super().__init__(f"stopped{why} {when}", f"ipucli train {again}" if folder else None)
        self.signal, self.when, self.exit_status = signal, when, 128 + signal


class Stopper:
    """Every instance must ask it at the same points of the run."""

    def __init__(self, job: Job, flag: StopFlag) -> None:
        self._job, self._flag = job, flag
        self.seconds_to_save, self._has_agreed = 0.0, False

    def is_stopping(self) -> bool:
        """Whether time is short for this instance. It may ask this alone, at any point."""
        limit = self._job.plan.config.time_limit or math.inf
        return bool(self._has_agreed or self._flag.signal or self._job.clock() > limit)

    def agreed_signal(self, next_seconds: float = 0) -> int:
        """The signal that any instance has had, or 0.

        It is OUT_OF_TIME if a step of `next_seconds`, and a save, might pass the time limit.
        """
        limit, number = self._job.plan.config.time_limit, self._flag.signal
        needed = 1.25 * next_seconds + 2 * self.seconds_to_save + SECONDS_TO_EXIT
        if not number and limit and self._job.clock() + needed > limit:
            number = OUT_OF_TIME
        number = max(self._job.group.gather(number))
        self._has_agreed = bool(number)
        return number

    def stop_if_asked(self, when: str, next_seconds: float = 0) -> None:
        if number := self.agreed_signal(next_seconds):
            raise StoppedError(number, when)


class Run(NamedTuple):
    """The first of `feature_speeds` goes into the checkpoints, for `plan --like`."""

    job: Job
    listener: events.Emit
    stopper: Stopper
    feature_speeds: list[float]
    reporters: Sequence[Reporter] = ()

    @classmethod
    def of(cls, job: Job, listener: events.Emit, stop: StopFlag) -> Run:
        return cls(job, listener, Stopper(job, stop), [])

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
        self.emit(events.Waiting("starting the back end"))
        backend = selection.open_backend(
            job.plan, job.group, tune_process=job.tune_process,
            on_features=self._follow_features,
        )  # fmt: skip
        job.group.started()
        self.emit(events.DeviceChosen(backend.description))
        self.emit_all([*backend.findings, *_idle_on(backend.device, job.plan.config)])
        return backend

    def _follow_features(self, done: int, total: int, seconds: float) -> None:
        self.emit(events.Extracting(done, total, seconds))
        if done < total:
            self.stopper.stop_if_asked("while computing features; the cache keeps those so far")
        elif seconds:
            self.feature_speeds.append(total / seconds)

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


class LostInTraining:
    """A few are passed over with a warning. More than that end the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._lost: dict[int, Unreadable] = {}
        self._most = max(_MOST_NAMED, _MOST_OF_TRAINING * run.job.data.splits[Split.TRAIN].size)
        self.did_harm = False

    def check(self, images: int) -> MachineError | None:
        """Call it on all instances, after this many `images`. Returns the error to end with."""
        before, now = self._lost, _gathered(self._run, Split.TRAIN)
        new, self._lost = [fault for index, fault in now.items() if index not in before], now
        self.did_harm = len(new) > max(_MOST_NAMED, _HARMLESS_SHARE * images)
        if error := _error(now, self._most, Split.TRAIN):
            return error
        for fault in new[: max(0, _MOST_NAMED - len(before))]:
            self._run.emit(_warning(fault, "training goes on without it"))
        return None


def report_unscored(run: Run, split: Split, weights: Array) -> None:
    """Say why each image with the weight 0 has it. With many, a score would compare with none."""
    reasons = _gathered(run, split)
    lost = {index: reason for index, reason in reasons.items() if not weights[index]}
    if error := _error(
        lost, min(max(1, _MOST_OF_VALIDATION * len(weights)), len(weights) - 1), split
    ):
        raise error
    run.emit_all(_warning(fault, "it is not scored") for fault in [*lost.values()][:_MOST_NAMED])


def _gathered(run: Run, split: Split) -> dict[int, Unreadable]:
    by_instance = run.job.group.gather([*run.job.data.splits[split].lost.copy().items()])
    return {index: Unreadable(*fault) for index, fault in sorted(itertools.chain(*by_instance))}


def _error(lost: dict[int, Unreadable], most: float, split: Split) -> MachineError | None:
    if wrong := next((fault for fault in lost.values() if fault.ends_run), None):
        return MachineError(wrong.why, "check that this is ImageNet, or set num-classes")
    if len(lost) <= most:
        return None
    pictures, first = count(len(lost), f"{split.value} picture"), next(iter(lost.values()))
    return MachineError(f"{pictures} cannot be read; the first, {first.why}", _FIX)


def _warning(fault: Unreadable, consequence: str) -> Finding:
    message, hint = f"{fault.why}; {consequence}", "put it back, or mend it"
    return Finding("unreadable-picture", Severity.WARNING, message, hint, "dataset-path")


def _idle_on(device: str, config: Config) -> Iterator[Finding]:
    """Under `backend: auto`, the rules could not tell which device it would be."""
    others = {when for when in (When.CPU, When.GPU) if when.name != device.upper()}
    for option in config.changed_options() if config.backend == "auto" else ():
        if others.intersection(option.effect):
            message = f"{option.name} has no effect on the {device.upper()}"
            yield Finding("no-effect", Severity.WARNING, message, "leave it out", option.name)
