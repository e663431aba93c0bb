"""The processes of mpirun, srun or horovodrun. All traffic goes through MPI's own channels."""

from __future__ import annotations

import atexit
import threading
from functools import lru_cache
from typing import Callable

import numpy as np

from ipucli.cluster.group import ProcessGroup, Value
from ipucli.cluster.launch import Launch
from ipucli.core.arrays import Array
from ipucli.core.errors import IpucliError, MachineError, RunError, need_extra

SILENT_SECONDS = 20
# Loading TensorFlow from a network disk can stop all of a process's threads for minutes.
_SILENT_SECONDS_AT_START = 600


@lru_cache(maxsize=None)
def join(launch: Launch) -> ProcessGroup:
    """This process's one group on the host. Under poprun, popdist makes another later."""
    return MpiGroup(launch) if launch.is_mpi else ProcessGroup()


class MpiGroup(ProcessGroup):
    def __init__(self, launch: Launch) -> None:
        need_extra("mpi", "mpi4py", f"{launch.instances} processes need mpi4py to work together")
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            hint = "install MPI, or load its module"
            raise MachineError(f"mpi4py cannot load MPI: {error}".splitlines()[0], hint) from error
        self._world = MPI.COMM_WORLD
        self._patience = _SILENT_SECONDS_AT_START
        self._allows_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        if (self.rank, self.size) != (launch.instance, launch.instances):
            raise MachineError(
                f"the launcher started {launch.instances} processes, but MPI joins {self.size}",
                "use the mpirun of the MPI that mpi4py loads, `srun --mpi=pmix`, "
                "or `horovodrun --mpi`",
            )

    def sum(self, array: Array) -> Array:
        total = np.empty(array.shape, array.dtype)
        self._world.Allreduce(np.ascontiguousarray(array), total)
        return total

    def gather(self, value: Value) -> list[Value]:
        return list(self._world.allgather(value))

    def started(self) -> None:
        super().started()
        self._patience = SILENT_SECONDS

    def watch(self, on_loss: Callable[[IpucliError], None]) -> None:
        """Each process listens for the heartbeat of the one before it.

        A launcher does not notice a process that froze, or whose machine went away, and a
        collective would wait for it for ever. A time limit on collectives cannot tell that
        from a slow update, but a heartbeat from a thread can.
        """
        if not self._allows_threads:
            return
        ring, ended = self._world.Dup(), threading.Event()
        before, after = (self.rank - 1) % self.size, (self.rank + 1) % self.size

        def beat() -> None:
            # Counted in beats and not by the clock, so that suspending the whole job is harmless.
            silence, patience = 0, self._patience
            while not ended.wait(1):
                ring.Isend(b"", after).Free()
                silence = silence + 1 if patience == self._patience else 0
                patience = self._patience
                while ring.Iprobe(before):
                    ring.Recv(bytearray(), before)
                    silence = 0
                if silence >= patience:
                    message = f"process {before} has been silent for {patience} s"
                    on_loss(RunError(message, "check its machine, and start the job again"))
                    return

        def stop() -> None:
            ended.set()
            thread.join()

        thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
        thread.start()
        atexit.register(stop)  # mpi4py shuts MPI down only after Python's exit handlers.
