"""Sets the process up for its cores or its GPU. None of it needs a setting from the user."""

from __future__ import annotations

import contextlib
import ctypes
import os

from ipucli.engine.stack import tf

_MOST_LANES = 4
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, the last at its greatest.
_MALLOC = {-1: 2**30, -2: 2**26, -3: 2**25}


def use_cores() -> int:
    """Returns how many lanes to compute side by side.

    On a few cores, one whole operation on each is faster than each operation on all of them.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    if cores <= _MOST_LANES and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):  # The caller's own code has started TensorFlow.
            tf.config.threading.set_intra_op_parallelism_threads(1)
    # By default, each freed tensor goes back to the kernel, and the next one faults in anew.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for parameter, value in _MALLOC.items():
            mallopt(parameter, value)
    return min(cores, _MOST_LANES)


def use_gpu(instance: int) -> bool:
    """Takes one of the machine's GPUs, if it has any, and only the memory that is needed."""
    gpus = tf.config.list_physical_devices("GPU")
    with contextlib.suppress(RuntimeError):  # The caller's own code has started TensorFlow.
        if gpus:
            tf.config.set_visible_devices(own := gpus[instance % len(gpus)], "GPU")
            tf.config.experimental.set_memory_growth(own, True)
    tf.config.experimental.enable_tensor_float_32_execution(False)  # It is not fp32.
    return bool(gpus)
