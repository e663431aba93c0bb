"""A rate that falls when a metric stops improving. It is a function of the metric's history."""

from __future__ import annotations

import math
from typing import Iterable, NamedTuple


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
