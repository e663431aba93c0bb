"""The thin Keras optimizer through which an IPU applies an update."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

import numpy as np

from ipucli.engine.keras_model import weight_name
from ipucli.engine.stack import OptimizerV2, Tensor, tf
from ipucli.engine.statistics import handed_statistics
from ipucli.engine.update_rules import Moment, plan_slots, rate_rows, update_rule
from ipucli.planning.plan import Plan


class Optimizer(OptimizerV2):  # type: ignore[misc]
    """Applies gradients by the config's rule, and averages batch statistics in.

    A gradient over `divisor` is the mean gradient. The arithmetic is in fp32, so that a small
    gradient survives that division.

    The schedule runs in Python. Its rates reach the graph through a ring of `table_size`
    rows, in which update t finds its own at t mod `table_size`. A row has the momentum too.
    A plateau schedule sets `rate_factor`.
    """

    def __init__(self, plan: Plan, table_size: int, divisor: float = 1) -> None:
        super().__init__(name="optimizer")
        momenta = {n: layer.momentum for layer in handed_statistics(plan) for n in layer.names}
        self._step, self._statistic_momentum = update_rule(plan), momenta.get
        self._slot_kinds, self._divisor = plan_slots(plan), divisor
        self._rows = partial(rate_rows, plan)
        self._table = np.zeros((table_size, 2), np.float32)
        self._rates = tf.Variable(self._table, trainable=False, name="rates")
        self.rate_factor = 1.0

    def named_slots(self, variables: Sequence[Any]) -> dict[str, Any]:
        """Create the state for these trainable variables, and return it by name."""
        self._create_all_weights(variables)
        return {
            f"{weight_name(variable)}/{kind}": self.get_slot(variable, kind)
            for variable in self._learned(variables)
            for kind in self._slot_kinds
        }

    def load_rates(self, start: int, stop: int) -> None:
        """Make ready for the updates from `start` up to `stop`."""
        table = self._table.copy()
        table[np.arange(start, stop) % len(table)] = self._rows(start, stop, self.rate_factor)
        if (table != self._table).any():
            # On an IPU, writing one variable sends the host's copy of all of them to the device,
            # which would undo the training since the last read. A read fetches them all first.
            self.iterations.numpy()
            self._table = table
            self._rates.assign(table)

    def _learned(self, variables: Sequence[Any]) -> list[Any]:
        return [v for v in variables if self._statistic_momentum(weight_name(v)) is None]

    def _create_slots(self, variables: Sequence[Any]) -> None:
        for variable in self._learned(variables):
            for kind in self._slot_kinds:
                self.add_slot(variable, kind)

    def _prepare(self, variables: Sequence[Any]) -> dict[str, Moment]:
        done = tf.cast(self.iterations, tf.int32)
        row = tf.gather(tf.convert_to_tensor(self._rates), done % len(self._table))
        return {"moment": Moment(row[0], row[1], tf.cast(done + 1, tf.float32))}

    def _resource_apply_dense(self, gradient: Tensor, variable: Any, apply_state: Any) -> Any:
        name = weight_name(variable)
        weight, gradient = _wide(variable), _wide(gradient)
        momentum = self._statistic_momentum(name)
        if momentum is not None:
            return _store(variable, momentum * weight + (1 - momentum) * gradient)
        slots = {kind: self.get_slot(variable, kind) for kind in self._slot_kinds}
        before = {kind: _wide(slot) for kind, slot in slots.items()}
        gradient = gradient if self._divisor == 1 else gradient / self._divisor
        # The SDK's automatic loss scaling drops what `_prepare` returns.
        now = (apply_state or self._prepare([]))["moment"]
        weight, after = self._step(name, weight, gradient, before, now)
        return tf.group(_store(variable, weight), *(_store(slots[k], after[k]) for k in slots))


def _wide(value: Tensor) -> Tensor:
    return tf.cast(tf.convert_to_tensor(value), tf.float32)


def _store(variable: Any, value: Tensor) -> Any:
    return variable.assign(tf.cast(value, variable.dtype), read_value=False)
