"""The schedules that NeMo takes from PyTorch. They have no length.

Below, t counts their steps: updates, or with `interval: epoch` whole epochs.
"""

from __future__ import annotations

import math
from typing import Any, Callable

from ipucli.schedules.curve import Curve, Horizon, Plateau


def step(run: Horizon, lr: float, step_size: int, gamma: float, **_: object) -> Curve:
    """L `gamma`^floor(t / `step_size`)."""
    return Curve(lambda t: lr * math.pow(gamma, t // step_size))


def exponential(run: Horizon, lr: float, gamma: float, **_: object) -> Curve:
    """L `gamma`^t."""
    return Curve(lambda t: lr * math.pow(gamma, t))


def cyclic(run: Horizon, **given: Any) -> Curve:
    """`base_lr` + (`max_lr` - `base_lr`) c x, where x goes from 0 to 1 and back.

    c is 1 for triangular, halves with each cycle for triangular2, and is `gamma`^t for exp_range.
    Momentum moves the other way, from `max_momentum` to `base_momentum`.
    """
    up = given["step_size_up"]
    down, mode = given.get("step_size_down", up), given["mode"]

    def height(t: int) -> float:
        cycles, place = divmod(t, up + down)
        x: float = place / up if place <= up else 1 - (place - up) / down
        if mode == "triangular2":
            return x * math.pow(0.5, cycles)
        return x * math.pow(given["gamma"], t) if mode == "exp_range" else x

    def between(start: float, end: float) -> Callable[[int], float]:
        return lambda t: start + (end - start) * height(t)

    momentum = between(given["max_momentum"], given["base_momentum"])
    return Curve(
        between(given["base_lr"], given["max_lr"]),
        momentum=momentum if given["cycle_momentum"] else None,
        wave=(up, down),
    )


def on_plateau(run: Horizon, lr: float, **given: Any) -> Curve:
    """L, times `factor` each time that `monitor` has not improved for over `patience` checks."""
    return Curve(lambda t: lr, plateau=Plateau(lr, **{k: given[k] for k in Plateau._fields[1:]}))
