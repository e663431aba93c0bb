"""The cores that a launcher or a scheduler has left to this process."""

from __future__ import annotations

import os

# On up to this many, it is faster to give each core some images than to share each operation.
FEW_CORES = 4


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
