"""Settings that speed training up, and that hold for the whole process."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os

from ipucli.cluster.cores import usable_cores
from ipucli.engine.backends.host.fast.lanes import MOST_LANES
from ipucli.engine.compat import tf

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, the last at its greatest.
_MALLOC = {-1: 2**30, -2: 2**26, -3: 2**25}
# Larger blocks are kept only with an M_MMAP_MAX of 0 and an M_ARENA_MAX of 1.
_FOR_LARGE_BLOCKS = {-4: 0, -8: 1}


def tune_whole_process(largest_tensor: int) -> None:
    """Set TensorFlow's threads, the allocator and the garbage collector for training on a CPU.

    `largest_tensor` is the size in bytes of the largest that every update makes anew.
    """
    # On a few cores, one whole operation on each is faster than each operation on all of them.
    if usable_cores() <= MOST_LANES and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):  # The caller's own code has started TensorFlow.
            tf.config.threading.set_intra_op_parallelism_threads(1)
    # By default, each freed tensor goes back to the kernel, and the next one faults in anew.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        settings = dict(_MALLOC)
        if largest_tensor >= _MALLOC[-3] and usable_cores() <= MOST_LANES:
            settings.update(_FOR_LARGE_BLOCKS)
        for parameter, value in settings.items():
            mallopt(parameter, value)
    if not gc.get_freeze_count():  # TensorFlow's million objects never die, so skip searching them.
        gc.freeze()
