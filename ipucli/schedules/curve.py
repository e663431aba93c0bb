"""A schedule once it is fitted to a run: a rate for each update."""

from __future__ import annotations

from fractions import Fraction
from typing import Callable, NamedTuple

from ipucli.core.kinds import simplest
from ipucli.schedules.plateau import Plateau

_PEAK_SAMPLES = 16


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

    `corners` are the updates at which it jumps or turns; between them it is smooth, unless it
    is a `wave` that rises and falls for so many updates from `wave_start` on. The first `warmup`
    updates warm up, and from `end` on the rate has come to rest. `momentum(t)` replaces the
    optimizer's own. With a `plateau`, the run's metrics lower the rate further.
    """

    rate: Callable[[int], float]
    corners: tuple[int, ...] = ()
    warmup: int = 0
    end: int | None = None
    momentum: Callable[[int], float] | None = None
    plateau: Plateau | None = None
    wave: tuple[int, int] | None = None
    wave_start: int = 0

    def turns(self, start: int, stop: int) -> list[int]:
        """The corners inside this stretch, and a wave's first crest and trough there."""
        turns = [*self.corners]
        if self.wave:
            for offset in (0, self.wave[0]):
                turns.append(start + (self.wave_start + offset - start) % sum(self.wave))
        return [turn for turn in turns if start <= turn < stop]

    def peak(self, total_updates: int) -> float:
        """The highest rate of a run, found without visiting each of its updates."""
        crests = self.turns(0, total_updates) + self.turns(self.warmup, total_updates)
        edges = sorted({0, total_updates, *crests})
        return max(self._smooth_peak(first, end - 1) for first, end in zip(edges, edges[1:]))

    def _smooth_peak(self, first: int, last: int) -> float:
        best = first
        while True:
            stride = (last - first) // _PEAK_SAMPLES + 1
            best = max([best, *range(first, last, stride), last], key=self.rate)
            if stride == 1:
                return self.rate(best)
            first, last = max(first, best - stride), min(last, best + stride)
