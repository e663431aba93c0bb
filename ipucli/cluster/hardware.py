"""What a run can compute on: the back ends, the kinds of IPU, and a host's cores."""

from __future__ import annotations

import os
from typing import NamedTuple

MOST_IPUS_IN_DOMAIN = 64
# On up to this many, it is faster to give each core some images than to share each operation.
FEW_CORES = 4


class Chip(NamedTuple):
    """`version` is the SDK's name for it, and `clock` is in cycles a second."""

    version: str
    tiles: int
    bytes_per_tile: int
    clock: float
    can_offload: bool

    @property
    def capacity(self) -> int:
        return self.tiles * self.bytes_per_tile


CHIPS = {
    "mk1": Chip("ipu1", 1216, 262_144, 1.6e9, can_offload=True),
    "mk2": Chip("ipu2", 1472, 638_976, 1.325e9, can_offload=True),
    "bow": Chip("ipu2", 1472, 638_976, 1.85e9, can_offload=True),
    "c600": Chip("ipu21", 1472, 638_976, 1.5e9, can_offload=False),
}


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
