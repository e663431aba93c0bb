"""The kinds of IPU, from Graphcore's datasheets."""

from __future__ import annotations

from typing import NamedTuple

MOST_IPUS_IN_DOMAIN = 64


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
