"""How a run is asked to stop, by a signal or by its time limit, and how all instances agree."""

from __future__ import annotations

import math
import shlex
from signal import SIGALRM

from ipucli.core.errors import IpucliError
from ipucli.core.kinds import literal_path
from ipucli.engine.prepare import Job
from ipucli.planning.steps import SECONDS_TO_EXIT


class StopFlag:
    """Set `signal` to a signal's number, and the run saves and ends at its next boundary."""

    signal = 0


class StoppedError(IpucliError):
    """SIGALRM stands for the time limit. `folder` is where the run can be resumed."""

    def __init__(self, signal: int, when: str, folder: str | None = None) -> None:
        why = " for the time limit" if signal == SIGALRM else ""
        again = f"--resume --checkpoint-output-dir {shlex.quote(literal_path(str(folder)))}"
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

        It is SIGALRM if a further step of `next_seconds`, and a save, might pass the time limit.
        """
        limit, number = self._job.plan.config.time_limit, self._flag.signal
        needed = 1.25 * next_seconds + 2 * self.seconds_to_save + SECONDS_TO_EXIT
        if not number and limit and self._job.clock() + needed > limit:
            number = int(SIGALRM)
        number = max(self._job.group.gather(number))
        self._has_agreed = bool(number)
        return number

    def stop_if_asked(self, when: str, next_seconds: float = 0) -> None:
        if number := self.agreed_signal(next_seconds):
            raise StoppedError(number, when)
