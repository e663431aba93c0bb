"""How one process of several ends the whole job."""

from __future__ import annotations

import os
import sys
import time
from typing import NoReturn

from ipucli.cluster.launch import Launch

_MOST_SECONDS = 15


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
