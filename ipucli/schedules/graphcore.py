"""The four schedules of Graphcore's application.

Below, t is the update, U the updates in an epoch, and L the `initial_learning_rate` times the
global batch: the rate is given per sample, so it follows the batch.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import Sequence

from ipucli.schedules.curve import Curve, Horizon


def const(run: Horizon, initial_learning_rate: float) -> Curve:
    """L."""
    start = initial_learning_rate * run.global_batch
    return Curve(lambda t: start)


def cosine(run: Horizon, initial_learning_rate: float, epochs_to_total_decay: float) -> Curve:
    """L (1 + cos(pi min(t, D) / D)) / 2, where D = floor(epochs_to_total_decay U)."""
    start = initial_learning_rate * run.global_batch
    decay = max(1, int(run.updates(epochs_to_total_decay)))
    return Curve(
        lambda t: start * (1 + math.cos(math.pi * min(t, decay) / decay)) / 2, (decay,), end=decay
    )


def polynomial(
    run: Horizon,
    initial_learning_rate: float,
    epochs_to_total_decay: float,
    end_learning_rate_ratio: float,
    power: float,
) -> Curve:
    """F + (L - F) (1 - min(t, D) / D)^power.

    F = L end_learning_rate_ratio, and D = epochs_to_total_decay U.
    """
    start = initial_learning_rate * run.global_batch
    end = start * end_learning_rate_ratio
    decay = float(run.updates(epochs_to_total_decay))
    return Curve(
        lambda t: end + (start - end) * math.pow(1 - min(t, decay) / decay, power),
        (math.ceil(decay),),
        end=math.ceil(decay),
    )


def stepped(run: Horizon, boundaries: Sequence[float], values: Sequence[float]) -> Curve:
    """values[k], where k counts the boundaries with t > floor(boundary U).

    Alone among the four, these values are not multiplied by the global batch.
    """
    last_updates = [int(run.updates(boundary)) for boundary in boundaries]
    return Curve(
        lambda t: values[bisect_left(last_updates, t)], tuple(last + 1 for last in last_updates)
    )
