"""Trains r50, and ends some way into the first update.

    python _first_micro_batch.py ACCUMULATION REPLICAS SECONDS_OF_COMPUTING

When the first pass through the layers is done, it prints how many images that had. After computing
for those further seconds, it prints its peak memory in megabytes.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import resource
import runpy
import sys
import threading
from typing import NoReturn


def end() -> NoReturn:
    per_megabyte = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    print(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / per_megabyte,
        file=sys.__stdout__,
        flush=True,
    )
    os._exit(0)


def train(accumulation: int, replicas: int, seconds_of_computing: int) -> None:
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # As the command does, before the import.
    from ipucli.engine.backends.host import trainer as module
    from ipucli.engine.compat import tf

    plain, taken = module.training_input, itertools.count(1)

    def note(images: int) -> bool:
        # One batch is fetched ahead, so the third is asked for when the first has been computed.
        if next(taken) == 3:
            print(images, file=sys.__stdout__, flush=True)
            threading.Timer(seconds_of_computing, end).start()
        return True

    def watched(*arguments: object, **keywords: object) -> object:
        return plain(*arguments, **keywords).filter(
            lambda images, *_: tf.reshape(tf.numpy_function(note, [tf.shape(images)[0]], bool), [])
        )

    module.training_input = watched
    sys.argv[1:] = (
        f"train --config r50 --synthetic-data host --backend cpu --format json "
        f"--gradient-accumulation-count {accumulation} --num-replicas {replicas}"
    ).split()
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_module("ipucli", run_name="__main__")


if __name__ == "__main__":
    train(*map(int, sys.argv[1:]))
