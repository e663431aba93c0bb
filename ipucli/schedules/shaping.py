"""Warm-up and staircase, which reshape any schedule."""

from __future__ import annotations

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
    delay = updates if mode == "shift" else 0

    def rate(t: int) -> float:
        return curve.rate(max(0, t - delay)) * min(1, (t + 1) / (updates + 1))

    return Curve(rate, (updates, *(corner + delay for corner in curve.corners)))


def staircase(curve: Curve, updates_per_epoch: int) -> Curve:
    """Hold the rate of each epoch's first update for the whole epoch."""
    return Curve(
        lambda t: curve.rate(t - t % updates_per_epoch),
        tuple(corner + -corner % updates_per_epoch for corner in curve.corners),
    )
