"""What the engine tells whoever runs it, and how they ask it to stop."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, NamedTuple, Union

from ipucli.core.errors import IpucliError
from ipucli.reporting.metrics import EvalRecord, TrainRecord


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
    TrainRecord, EvalRecord,
]  # fmt: skip
Emit = Callable[[Event], None]


class StopFlag:
    """Set `signal` to a signal's number, and the run saves and ends at its next boundary."""

    signal = 0


class StoppedError(IpucliError):
    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal
