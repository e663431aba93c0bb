"""Means over updates, which go on across a stop and a resume."""

from __future__ import annotations

from dataclasses import dataclass, field

from ipucli.engine.backends.interface import Execution


@dataclass
class Tally:
    """Sums. They grow one update at a time, so how a run was cut up leaves no trace in them."""

    updates: int = 0
    loss: float = 0.0
    accuracy: float = 0.0
    seconds: float = 0.0
    extras: dict[str, float] = field(default_factory=dict)

    def add(self, execution: Execution) -> Tally:
        for loss, accuracy in zip(execution.losses.tolist(), execution.accuracies.tolist()):
            self.loss += loss
            self.accuracy += accuracy
        for name, values in execution.extras.items():
            self.extras[name] = sum(values.tolist(), self.extras.get(name, 0.0))
        self.updates += len(execution.losses)
        self.seconds += execution.seconds
        return self

    def mean(self, metric: str) -> float:
        return float(getattr(self, metric) / self.updates)
