"""A schedule fitted to a run: its rate for each update, its outline, and ways to reshape it."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Callable, Iterable, NamedTuple

from ipucli.core.kinds import Choice, Number, simplest
from ipucli.core.parameters import Parameter, Signature

_PEAK_SAMPLES = 16
WARMUP = Signature(
    {"warmup_mode": Parameter(Choice(["shift", "mask"])), "warmup_epochs": Parameter(Number(0))}
)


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


def outline(curve: Curve, total_updates: int, pieces: int) -> list[int]:
    """Evenly spaced updates, both sides of every corner, and a wave's turns in each piece."""
    stride = -(-total_updates // pieces)
    updates = {total_updates - 1}
    for start in range(0, total_updates, stride):
        turns = curve.turns(start, min(start + stride, total_updates))
        updates.update([start, *turns, *(turn - 1 for turn in turns if turn)])
    return sorted(updates)


def warm_up(curve: Curve, mode: str, updates: int) -> Curve:
    """Ramp up by (t + 1) / (W + 1) over the first W updates.

    `shift` ramps towards f(0) and then begins f; `mask` scales f, which runs from the start.
    """
    after = delayed(curve, updates) if mode == "shift" else curve
    return after._replace(
        rate=lambda t: after.rate(t) * min(1, (t + 1) / (updates + 1)),
        corners=(updates, *after.corners),
        warmup=updates,
    )


def delayed(curve: Curve, updates: int) -> Curve:
    """Begin so many updates late; or, with a negative number, so far into the schedule."""
    return _retimed(curve, lambda t: max(0, t - updates))._replace(
        corners=tuple(corner + updates for corner in curve.corners),
        warmup=max(0, curve.warmup + updates) if curve.warmup else 0,
        end=None if curve.end is None else max(0, curve.end + updates),
        wave_start=curve.wave_start + updates,
    )


def stretched(curve: Curve, updates: int) -> Curve:
    """Make each of the schedule's steps last for so many updates."""
    return _retimed(curve, lambda t: t // updates)._replace(
        corners=tuple(corner * updates for corner in curve.corners),
        wave=curve.wave and (curve.wave[0] * updates, curve.wave[1] * updates),
        wave_start=curve.wave_start * updates,
    )


def staircase(curve: Curve, updates_per_epoch: int) -> Curve:
    """Hold the rate of each epoch's first update for the whole epoch."""
    return _retimed(curve, lambda t: t - t % updates_per_epoch)._replace(
        corners=tuple(corner + -corner % updates_per_epoch for corner in curve.corners)
    )


def _retimed(curve: Curve, clock: Callable[[int], int]) -> Curve:
    rate, momentum = curve.rate, curve.momentum
    return curve._replace(
        rate=lambda t: rate(clock(t)),
        momentum=None if momentum is None else lambda t: momentum(clock(t)),
    )


class Plateau(NamedTuple):
    """The parameters of PyTorch's ReduceLROnPlateau, and the metric that it follows."""

    lr: float
    monitor: str
    mode: str
    factor: float
    patience: int
    threshold: float
    threshold_mode: str
    cooldown: int
    min_lr: float
    eps: float

    @property
    def follows_validation(self) -> bool:
        return self.monitor.startswith("val_")

    def rate_after(self, history: Iterable[float]) -> float:
        sign = 1 if self.mode == "min" else -1
        rate, best, bad, cooling = self.lr, sign * math.inf, 0, 0
        for value in history:
            if self.threshold_mode == "rel":
                to_beat = best * (1 - sign * self.threshold)
            else:
                to_beat = best - sign * self.threshold
            best, bad = (value, 0) if sign * value < sign * to_beat else (best, bad + 1)
            if cooling:
                cooling, bad = cooling - 1, 0
            if bad > self.patience:
                lower = max(rate * self.factor, self.min_lr)
                rate = lower if rate - lower > self.eps else rate
                cooling, bad = self.cooldown, 0
        return rate
