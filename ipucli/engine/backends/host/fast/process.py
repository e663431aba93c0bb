"""Settings that speed training up, and that hold for the whole process."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys

from ipucli.cluster.hardware import FEW_CORES, usable_cores
from ipucli.engine.backends.host.fast.choice import lanes_fill, threads_by_shape
from ipucli.engine.backends.host.fast.native.library import load_library
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.compat import tf
from ipucli.planning.plan import Plan

# The parameters of glibc's mallopt.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -2, -3, -4, -8
_MALLOC = {_TRIM_THRESHOLD: 2**30, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25}
# That last threshold can go no higher, so larger blocks are kept only with these.
_FOR_LARGE_BLOCKS = {_MMAP_MAX: 0, _ARENA_MAX: 1}


def tune_whole_process(plan: Plan) -> None:
    """Set TensorFlow's threads, the allocator and the garbage collector for a run on a CPU."""
    cores = usable_cores()
    with contextlib.suppress(RuntimeError):  # The caller's own code has started TensorFlow.
        # TensorFlow does not see a container's quota, and a lone lane needs a spare thread.
        if "TF_NUM_INTEROP_THREADS" not in os.environ:
            tf.config.threading.set_inter_op_parallelism_threads(max(2, cores))
        if "TF_NUM_INTRAOP_THREADS" not in os.environ:
            _set_threads_of_an_operation(plan, cores)
    # By default, each freed tensor goes back to the kernel, and the next one faults in anew.
    if mallopt := sys.platform == "linux" and getattr(ctypes.CDLL(None), "mallopt", None):
        gradient_bytes = 4 * plan.graph.trainable_parameters if plan.training else 0
        is_large = gradient_bytes >= _MALLOC[_MMAP_THRESHOLD] and cores <= FEW_CORES
        for parameter, value in {**_MALLOC, **(_FOR_LARGE_BLOCKS if is_large else {})}.items():
            mallopt(parameter, value)
    if not gc.get_freeze_count():  # TensorFlow's million objects never die, so skip searching them.
        gc.freeze()


def _set_threads_of_an_operation(plan: Plan, cores: int) -> None:
    set_threads = tf.config.threading.set_intra_op_parallelism_threads
    precision, kernels = Precision(plan, native=False), plan.config.kernels
    if plan.training and (threads := threads_by_shape(plan.graph, plan.batch, precision, kernels)):
        set_threads(threads)
        if not load_library().fault:  # A build that fails has not started TensorFlow yet.
            return
    set_threads(1 if lanes_fill(cores, plan.graph, plan.batch) else cores)
