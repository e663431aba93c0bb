"""The thin Keras optimizer through which an IPU applies an update."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from ipucli.engine.compat import OptimizerV2, tf
from ipucli.engine.nn.keras_model import weight_name
from ipucli.engine.nn.update_rules import Operands, ThisUpdate, UpdateRule
from ipucli.engine.protocols import Tensor, Variable
from ipucli.planning.plan import Plan, Training


class KerasOptimizer(OptimizerV2):  # type: ignore[misc]
    """Applies gradients by the config's rule, and averages batch statistics in.

    A gradient over `divisor` is the mean gradient. The arithmetic is in fp32, so that a small
    gradient survives that division.

    The schedule runs in Python. Its rates reach the graph through a ring of `table_size`
    rows, in which update t finds its own at t mod `table_size`. A row has the momentum too.
    A plateau schedule sets `rate_factor`.
    """

    def __init__(self, plan: Plan, training: Training, table_size: int, divisor: float = 1) -> None:
        super().__init__(name="optimizer")
        self._rule, self._divisor = UpdateRule(plan, training), divisor
        # Keras would take attributes that are dictionaries for part of the model.
        self._described = plan.graph.weights.__getitem__
        self._momentum_of = plan.graph.optimizer_statistics.get
        self._table = np.zeros((table_size, 2), np.float32)
        self._rates = tf.Variable(self._table, trainable=False, name="rates")
        self.rate_factor, self._total = 1.0, training.steps.total_updates
        self._loaded = range(0), self.rate_factor

    def named_slots(self, variables: Sequence[Variable]) -> dict[str, Variable]:
        """Create the state for these trainable variables, and return it by name."""
        self._create_all_weights(variables)
        return {
            f"{weight_name(variable)}/{kind}": self.get_slot(variable, kind)
            for variable in self._trained(variables)
            for kind in self._rule.slots
        }

    def load_rates(self, start: int, stop: int) -> None:
        """Make ready for the updates from `start` up to `stop`, and as many more as fit."""
        loaded, factor = self._loaded
        if start in loaded and stop - 1 in loaded and factor == self.rate_factor:
            return
        stop = max(stop, min(start + len(self._table), self._total))
        self._loaded, table = (range(start, stop), self.rate_factor), self._table.copy()
        rows = self._rule.rate_rows(start, stop, self.rate_factor)
        table[np.arange(start, stop) % len(table)] = rows
        if (table != self._table).any():
            # On an IPU, writing one variable sends the host's copy of all of them to the device,
            # which would undo the training since the last read. A read fetches them all first.
            self.iterations.numpy()
            self._table = table
            self._rates.assign(table)

    def clipped(self, pairs: list[tuple[Tensor, Variable]]) -> list[tuple[Tensor, Variable]]:
        """Clip the gradients of the whole update, if the config asks for that."""
        if not self._rule.longest_gradient:
            return pairs
        named = {weight_name(variable): gradient for gradient, variable in pairs}
        excess = self._rule.excess(named, self._divisor, self._prepare([])["now"])
        return [(tf.cast(_wide(gradient) / excess, gradient.dtype), v) for gradient, v in pairs]

    def _trained(self, variables: Sequence[Variable]) -> list[Variable]:
        return [v for v in variables if self._described(weight_name(v)).trained]

    def _create_slots(self, variables: Sequence[Variable]) -> None:
        for variable in self._trained(variables):
            for kind in self._rule.slots:
                self.add_slot(variable, kind)

    def _prepare(self, variables: Sequence[Variable]) -> dict[str, ThisUpdate]:
        done = tf.cast(self.iterations, tf.int32)
        row = tf.gather(tf.convert_to_tensor(self._rates), done % len(self._table))
        return {"now": ThisUpdate.of(row, done)}

    def _resource_apply_dense(
        self, gradient: Tensor, variable: Variable, apply_state: Mapping[str, ThisUpdate] | None
    ) -> Tensor:
        name = weight_name(variable)
        weight, gradient = _wide(variable), _wide(gradient)
        momentum = self._momentum_of(name)
        if momentum is not None:
            return _store(variable, momentum * weight + (1 - momentum) * gradient)
        slots = {kind: self.get_slot(variable, kind) for kind in self._rule.slots}
        before = {kind: _wide(slot) for kind, slot in slots.items()}
        gradient = gradient if self._divisor == 1 else gradient / self._divisor
        # The SDK's automatic loss scaling drops what `_prepare` returns.
        now = (apply_state or self._prepare([]))["now"]
        weight, after = self._rule.apply(Operands(weight, gradient, before, name), now)
        return tf.group(_store(variable, weight), *(_store(slots[k], after[k]) for k in slots))


def _wide(value: Tensor) -> Tensor:
    return tf.cast(tf.convert_to_tensor(value), tf.float32)


def _store(variable: Variable, value: Tensor) -> Tensor:
    return variable.assign(tf.cast(value, variable.dtype), read_value=False)
