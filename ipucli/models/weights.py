"""One tensor of a layer, and what it is for."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import NamedTuple, Tuple

Shape = Tuple[int, ...]


class Role(Enum):
    """A scale and an offset are a norm layer's. A statistic is averaged from the data."""

    KERNEL = auto()
    BIAS = auto()
    SCALE = auto()
    OFFSET = auto()
    STATISTIC = auto()
    EMBEDDING = auto()


class Weight(NamedTuple):
    """`name` is for checkpoints and messages. What happens to the weight follows from the rest."""

    name: str
    shape: Shape
    role: Role
    initializer: str
    frozen: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def trained(self) -> bool:
        """Whether it has a gradient, optimizer state and decay."""
        return not self.frozen and self.role is not Role.STATISTIC
