"""Warm-up, delay, stretching and staircase, which reshape any schedule."""

from __future__ import annotations

from typing import Callable

from ipucli.core.kinds import Choice, Number
from ipucli.core.parameters import Parameter, Signature
from ipucli.schedules.curve import Curve

WARMUP = Signature(
    {"warmup_mode": Parameter(Choice(["shift", "mask"])), "warmup_epochs": Parameter(Number(0))}
)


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
