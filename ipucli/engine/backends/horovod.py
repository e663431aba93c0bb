"""Horovod's view of the ranks, where it is installed. Gradients never go through it."""

from __future__ import annotations

from ipucli.cluster.launch import Launch
from ipucli.core.errors import MachineError, is_importable
from ipucli.engine.compat import without_start_up_noise


def confirm_ranks(launch: Launch) -> None:
    """The data was shared out by the launcher's variables, so Horovod must say the same."""
    if not is_importable("horovod"):
        return
    try:
        with without_start_up_noise():
            import horovod.tensorflow as horovod
    except Exception:  # One built for another TensorFlow can raise anything, and is not needed.
        return
    horovod.init()
    ranks = horovod.rank(), horovod.size()
    if launch.is_mpi:
        # Its thread would poll MPI for the whole run. Under poprun it started MPI, and must stay.
        horovod.shutdown()
    check_ranks(launch, "Horovod", *ranks)


def check_ranks(launch: Launch, source: str, rank: int, size: int) -> None:
    if (rank, size) != (launch.instance, launch.instances):
        raise MachineError(
            f"{source} makes this process {rank} of {size}, but the launcher's variables make "
            f"it {launch.instance} of {launch.instances}",
            f"check that {source} was built for the MPI that started the job",
        )
