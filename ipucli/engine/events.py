"""What the engine tells whoever runs it, and how they ask it to stop."""

from __future__ import annotations

import shlex
from pathlib import Path
from signal import SIGALRM
from typing import Callable, NamedTuple, Union

from ipucli.core.errors import IpucliError
from ipucli.core.findings import Finding
from ipucli.reporting.metrics import EvalRecord, Record, TrainRecord
from ipucli.reporting.predictions import ClassScore


class Waiting(NamedTuple):
    """A long step without a measure of progress has begun, such as compiling."""

    activity: str


class Compiled(NamedTuple):
    """Unless the run only compiles, `seconds` includes the first execution."""

    seconds: float


class DeviceChosen(NamedTuple):
    description: str


class FolderChosen(NamedTuple):
    path: Path


class Resumed(NamedTuple):
    path: Path
    update: int


class Began(NamedTuple):
    """Training's clock starts."""


class Summary(NamedTuple):
    """Of this part of a run. `seconds` is the time to train; the speed leaves out all pauses."""

    best: EvalRecord | None
    seconds: float
    samples_per_second: float
    place: str


class Finished(NamedTuple):
    """A resumed run had nothing left to do."""

    update: int
    planned: int


class PerClass(NamedTuple):
    checkpoint: str | None
    classes: list[ClassScore]


class Trained(NamedTuple):
    """The device has returned. `recent` covers the updates since it last did."""

    recent: TrainRecord


class EpochEnded(NamedTuple):
    epoch: int
    seconds: float


class Saved(NamedTuple):
    path: Path


class Validating(NamedTuple):
    done: int
    total: int


Event = Union[
    Waiting, Compiled, DeviceChosen, FolderChosen, Trained, EpochEnded, Saved, Validating,
    Resumed, Finished, Began, Summary, PerClass, Finding, Record,
]  # fmt: skip
Emit = Callable[[Event], None]


class StopFlag:
    """Set `signal` to a signal's number, and the run saves and ends at its next boundary."""

    signal = 0


class StoppedError(IpucliError):
    """SIGALRM stands for the time limit. `folder` is where the run can be resumed."""

    def __init__(self, signal: int, when: str, folder: str | None = None) -> None:
        why = " for the time limit" if signal == SIGALRM else ""
        again = f"--resume --checkpoint-output-dir {shlex.quote(str(folder))}"
        super().__init__(f"stopped{why} {when}", f"ipucli train {again}" if folder else None)
        self.signal, self.exit_status = signal, 128 + signal
