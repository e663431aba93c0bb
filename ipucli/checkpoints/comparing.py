"""How two checkpoints differ."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ipucli.checkpoints.file import read_weights
from ipucli.checkpoints.lookup import Checkpoint


class TensorDifference(NamedTuple):
    """A shape is None where that file lacks the tensor. `largest` needs equal shapes."""

    name: str
    shapes: tuple[Any, Any]
    largest: float | None


def tensor_differences(one: Checkpoint, other: Checkpoint) -> list[TensorDifference]:
    ours, theirs = read_weights(one.path), read_weights(other.path)
    differences = []
    for name in {**ours, **theirs}:
        first, second = (each[name].shape if name in each else None for each in (ours, theirs))
        largest = None
        if first == second:
            apart = np.abs(ours[name].astype(np.float64) - theirs[name]).max(initial=0)
            largest = float(apart) if np.isfinite(apart) else None
        differences.append(TensorDifference(name, (first, second), largest))
    return differences
