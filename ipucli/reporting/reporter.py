"""The interface through which a run tells its reporters what happens, and the metrics file."""

from __future__ import annotations

from typing import Callable, ClassVar, NamedTuple

from ipucli.core.errors import Finding
from ipucli.planning.plan import Plan
from ipucli.runs.folder import RunFolder
from ipucli.runs.metrics import Record


class ReportedRun(NamedTuple):
    """A run that only validates has no `folder`. A resumed run keeps its `id`."""

    plan: Plan
    id: str
    folder: RunFolder | None
    rank: int
    warn: Callable[[Finding], None]
    is_stopping: Callable[[], bool]


class Requirement(NamedTuple):
    """The option that turns a reporter on, the module that it imports, and that module's extra."""

    option: str
    module: str
    extra: str


class Reporter:
    """A reporter overrides the methods that it has a use for."""

    requirement: ClassVar[Requirement | None] = None

    def __init__(self, run: ReportedRun) -> None:
        """Called once the back end is open, before the run computes anything."""

    @classmethod
    def open(cls, run: ReportedRun) -> Reporter | None:
        """Make this instance's reporter, if it needs one. By default only the first does."""
        return None if run.rank else cls(run)

    def compiled(self, seconds: float) -> None:
        """The program has been compiled."""

    def began(self) -> None:
        """Training's clock starts."""

    def record(self, record: Record) -> None:
        """The run has measured something."""

    def trained(self, seconds: float) -> None:
        """Training and its last validation are over."""

    def close(self, *, failed: bool) -> None:
        """The run ends, for whatever reason."""


class MetricsFile(Reporter):
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    @classmethod
    def open(cls, run: ReportedRun) -> MetricsFile | None:
        return cls(run.folder) if run.folder and run.folder.is_writer else None

    def record(self, record: Record) -> None:
        if self._folder.owns(record):
            self._folder.append(record)
