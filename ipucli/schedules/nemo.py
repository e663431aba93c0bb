"""NeMo's own schedules: a warm-up, perhaps a hold, then a decay.

Below, t is the update, L is `lr`, m is `min_lr`, W the warm-up's updates and T the schedule's
length. The rate is L (t + 1) / (W + 1) up to t = W, and m after t = T. Each function gives the
rate between those two.
"""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

from ipucli.core.kinds import simplest
from ipucli.core.parameters import ParameterValues
from ipucli.schedules.curve import Curve, Horizon

Rate = Callable[[int], float]


class Phases(NamedTuple):
    """In updates. `constant` is a last stretch at the floor, and no hold at the peak."""

    warmup: int
    hold: int
    constant: int
    total: int

    @classmethod
    def of(cls, run: Horizon, parameters: ParameterValues) -> Phases:
        total = parameters.get("max_steps") or run.total_updates

        def length(phase: str) -> int:
            ratio = parameters.get(f"{phase}_ratio", 0)
            return int(parameters.get(f"{phase}_steps", simplest(ratio) * total))

        return cls(length("warmup"), length("hold"), length("constant"), total)

    @property
    def decay(self) -> int:
        return self.total - self.warmup - self.hold - self.constant

    def left(self, t: int) -> float:
        """The share of the decay that lies ahead: 1 until it begins, and 0 once it has ended."""
        return min(1, max(0, 1 - (t - self.warmup - self.hold) / max(1, self.decay)))


def constant(t: int, phases: Phases, lr: float, **_: object) -> float:
    """L."""
    return lr


def linear(t: int, phases: Phases, lr: float, **_: object) -> float:
    """L (T - t) / (T - W)."""
    return lr * phases.left(t)


def square(t: int, phases: Phases, lr: float, **_: object) -> float:
    """L ((T - t) / (T - W))^2."""
    return lr * phases.left(t) ** 2


def square_root(t: int, phases: Phases, lr: float, **_: object) -> float:
    """L sqrt((T - t) / (T - W))."""
    return lr * math.sqrt(phases.left(t))


def inverse_square_root(t: int, phases: Phases, lr: float, **_: object) -> float:
    """L sqrt((W + 1) / (t + 1))."""
    return lr * math.sqrt((phases.warmup + 1) / (t + 1))


def cosine(t: int, phases: Phases, lr: float, min_lr: float, **_: object) -> float:
    """m + (L - m) (1 + cos(pi min(1, (t - W) / D))) / 2, with D = T - W - `constant_steps`."""
    return min_lr + (lr - min_lr) * (1 - math.cos(math.pi * phases.left(t))) / 2


def polynomial(
    t: int, phases: Phases, lr: float, min_lr: float, power: float, **_: object
) -> float:
    """m + (L - m) (1 - s / D)^`power`, with s = t - W - hold and D = T - W - hold."""
    if t > phases.total:  # Only with `cycle`: the decay is stretched to the next multiple.
        decay, done = max(1, phases.decay), t - phases.warmup - phases.hold
        return min_lr + (lr - min_lr) * math.pow(1 - done / (done + -done % decay), power)
    return min_lr + (lr - min_lr) * math.pow(phases.left(t), power)


def with_phases(decay: Callable[..., float]) -> Callable[..., Curve]:
    def curve(run: Horizon, **parameters: Any) -> Curve:
        phases, lr, floor = Phases.of(run, parameters), parameters["lr"], parameters["min_lr"]
        ends = not parameters.get("cycle")

        def rate(t: int) -> float:
            if t <= phases.warmup:
                return float(lr * (t + 1) / (phases.warmup + 1))
            if ends and t > phases.total:
                return float(floor)
            return float(max(floor, decay(t, phases, **parameters)))

        return _curve(rate, phases, ends=ends)

    curve.__doc__ = decay.__doc__
    return curve


def noam(run: Horizon, **parameters: Any) -> Curve:
    """L min(1 / sqrt(s), s / W^1.5) / sqrt(`d_model`), with s = max(1, t): its own warm-up."""
    phases, floor = Phases.of(run, parameters), parameters["min_lr"]
    scale, warmup = parameters["lr"] / math.sqrt(parameters["d_model"]), max(1, phases.warmup)

    def rate(t: int) -> float:
        if t > phases.total:
            return float(floor)
        if t <= warmup:
            return float(scale * max(1, t) / warmup**1.5)
        return float(max(floor, scale / math.sqrt(t)))

    return _curve(rate, phases, ends=True)


def _curve(rate: Rate, phases: Phases, *, ends: bool) -> Curve:
    corners = (phases.warmup, phases.warmup + phases.hold, phases.total + 1)
    return Curve(rate, corners, phases.warmup, phases.total if ends else None)
