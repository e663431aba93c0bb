"""How soon r50 starts computing on a host, and in how much memory, as its batch grows.

An update of the whole recipe takes many minutes, so each run is ended some way into its first.
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

from _timing import report

BEGAN, SECONDS_OF_COMPUTING = time.monotonic(), 45


def run(accumulation: int, replicas: int) -> None:
    """It prints its two figures, and ends the process."""
    from ipucli import api
    from ipucli.engine.backends.host import trainer
    from ipucli.engine.compat import tf

    plain, taken = trainer.training_input, []

    def end() -> NoReturn:
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(taken[2] - BEGAN, megabytes, flush=True)
        os._exit(0)

    def note() -> bool:
        # One batch is fetched ahead, so the third is asked for when the first has been computed.
        taken.append(time.monotonic())
        if len(taken) == 3:
            threading.Timer(SECONDS_OF_COMPUTING, end).start()
        return True

    def watched(*arguments: object, **keywords: object) -> object:
        return plain(*arguments, **keywords).filter(
            lambda *_: tf.reshape(tf.numpy_function(note, [], bool), [])
        )

    trainer.training_input = watched
    batch = {"gradient_accumulation_count": accumulation, "num_replicas": replicas}
    api.train("r50", synthetic_data="host", backend="cpu", **batch)


def main() -> None:
    for accumulation, replicas in ((8, 1), (128, 4)):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, Path(__file__).absolute(), str(accumulation), str(replicas)]
            seconds, megabytes = map(float, subprocess.check_output(command, cwd=folder).split())
        print(f"\nmicro batch 16 x accumulation {accumulation} x replicas {replicas}")
        report("Until the first micro batches are done", seconds, "s", 60)
        report("Peak memory", megabytes, "MB", 8000)


if __name__ == "__main__":
    run(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
