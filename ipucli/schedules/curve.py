"""A schedule once it is fitted to a run: a rate for each update."""

from __future__ import annotations

from fractions import Fraction
from typing import Callable, NamedTuple

from ipucli.core.kinds import simplest

_PEAK_SAMPLES = 200


class Horizon(NamedTuple):
    """What a schedule may know about the run."""

    updates_per_epoch: int
    total_updates: int
    global_batch: int

    def updates(self, epochs: float) -> Fraction:
        """Exact, so that 0.29 epochs of 100 updates are 29 and not 28.999..."""
        return simplest(epochs) * self.updates_per_epoch


class Curve(NamedTuple):
    """`rate(t)` is the learning rate of update t, counted from 0.

    `corners` are the updates at which it jumps or turns; between them it is smooth.
    """

    rate: Callable[[int], float]
    corners: tuple[int, ...] = ()

    def peak(self, total_updates: int) -> float:
        """The highest rate of a run, found without visiting each of its updates."""
        inside = {corner for corner in self.corners if 0 < corner < total_updates}
        edges = sorted({0, total_updates} | inside)
        return max(self._smooth_peak(first, end - 1) for first, end in zip(edges, edges[1:]))

    def _smooth_peak(self, first: int, last: int) -> float:
        while True:
            step = (last - first) // _PEAK_SAMPLES + 1
            best = max([*range(first, last, step), last], key=self.rate)
            if step == 1:
                return self.rate(best)
            first, last = max(first, best - step), min(last, best + step)
