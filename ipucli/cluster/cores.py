"""The cores that a launcher or a scheduler has left to this process."""

from __future__ import annotations

import os


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
