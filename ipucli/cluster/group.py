"""The processes of one job: what they can do together, and how one ends them all."""

from __future__ import annotations

import os
import sys
import time
from typing import Callable, NoReturn, TypeVar

from ipucli.cluster.launch import Launch
from ipucli.core.arrays import Array
from ipucli.core.errors import IpucliError, MachineError

Value = TypeVar("Value")
_MOST_SECONDS = 15


class ProcessGroup:
    """A process on its own. In a larger group, all must make the same calls in the same order."""

    rank = 0
    size = 1

    def sum(self, array: Array) -> Array:
        """The sum of every process's array, element by element."""
        return array

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank. It must be something that JSON can carry."""
        return [value]

    def agree(self, value: Value) -> Value:
        """The first process's value."""
        return self.gather(value)[0]

    def barrier(self) -> None:
        """Wait until every process is here."""
        self.gather(None)

    def check_same(self, what: str, value: object) -> None:
        first, *others = self.gather(value)
        for rank, other in enumerate(others, 1):
            if other != first:
                message = f"{what} is {first} for process 0, but {other} for process {rank}"
                raise MachineError(message, "give every machine the same config and files")

    def started(self) -> None:
        """Wait until every process has loaded its libraries. From here on, all answer promptly."""
        self.barrier()

    def watch(self, on_loss: Callable[[IpucliError], None]) -> None:
        """From now on, call `on_loss` from another thread if a process stops answering."""


def wait_for_turn(launch: Launch) -> None:
    """Give each process before this one the time to fail first.

    Most errors strike every process alike. Whoever speaks then ends the others, so the user
    reads one message, and no process needs the others' help to report its own.
    """
    if launch.instance:
        time.sleep(min(3 + launch.instance / 4, _MOST_SECONDS))


def end_job(status: int) -> NoReturn:
    """Leave without shutting MPI down in order: that would wait for processes that wait for us."""
    sys.stdout.flush()
    sys.stderr.flush()
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(status)  # srun, unlike mpirun, lets the others run on otherwise.
    os._exit(status)
