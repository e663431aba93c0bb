"""Measures the speed of commands that never end, by letting each run in turn.

A command prints a line for each piece of work. It starts once, and is suspended while the others
run. So starting and compiling are neither timed nor repeated, and the turns lie seconds apart,
which lets a busy machine slow all alike.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from typing import IO, Iterator, Mapping, NamedTuple, Sequence

# A line on standard error that starts with this is shown.
REMARK = "remark: "
_WARM_UP_SECONDS = 1
# Lines that come closer together than this are those of one batch.
_LEAST_PAUSE = 0.01
# What ipucli's training sets for itself, so that its rivals gain by it too.
_MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_TOP_PAD_": str(2**26),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


class Side(NamedTuple):
    command: Sequence[str]
    samples_per_line: int


def speeds_in_turn(
    sides: Mapping[str, Side], rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Each side's samples a second, in each round. A turn lasts at least `seconds`."""
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(_warmed_up(name, side)) for name, side in sides.items()}
        turns = [[run.take_turn(seconds) for run in runs.values()] for _ in range(rounds)]
    return dict(zip(sides, map(list, zip(*turns))))


class _Run:
    def __init__(self, side: Side, process: subprocess.Popen[bytes], errors: IO[str]) -> None:
        self._side, self._process, self._errors = side, process, errors

    def take_turn(self, seconds: float) -> float:
        """A turn ends where the last one did, at a batch's first line, so it has whole batches."""
        lines, began = 0, time.perf_counter()
        os.killpg(self._process.pid, signal.SIGCONT)
        before = now = began
        while now - began < seconds or (now - before < _LEAST_PAUSE and now - began < 3 * seconds):
            self.wait_for_line()
            lines, before, now = lines + 1, now, time.perf_counter()
        os.killpg(self._process.pid, signal.SIGSTOP)
        return lines * self._side.samples_per_line / (now - began)

    def wait_for_line(self) -> None:
        if not self._process.stdout.readline():
            command = " ".join(self._side.command)[:400]
            raise SystemExit("\n".join([*self.errors()[-20:], f"{command} ended early"]))

    def errors(self) -> list[str]:
        self._errors.seek(0)
        return self._errors.read().splitlines()


@contextlib.contextmanager
def _warmed_up(name: str, side: Side) -> Iterator[_Run]:
    """A suspended run, in a process group of its own so that its workers stop with it."""
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **_MALLOC}
    with tempfile.TemporaryFile("a+") as errors, subprocess.Popen(
        side.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors,
        env=environment, preexec_fn=os.setpgrp,
    ) as process:  # fmt: skip
        try:
            run = _Run(side, process, errors)
            run.wait_for_line()
            run.take_turn(_WARM_UP_SECONDS)
            for line in run.errors():
                if line.startswith(REMARK):
                    print(f"{name} {line[len(REMARK) :]}")
            yield run
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
