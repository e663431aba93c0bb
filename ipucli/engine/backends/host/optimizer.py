"""The optimizer's step on a host, over the flat vector of weights."""

from __future__ import annotations

from ipucli.checkpoints.file import State
from ipucli.core.arrays import Array
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import Weights
from ipucli.engine.stack import Tensor, compiled, tf
from ipucli.engine.update_rules import Moment, Result, Slots, plan_slots, update_rule
from ipucli.planning.plan import Plan


class FlatOptimizer:
    """The arithmetic is in fp32. Under 16.16, its results are then rounded to fp16."""

    def __init__(self, plan: Plan, precision: Precision, weights: Weights) -> None:
        self._config, self._precision, self._weights = plan.config, precision, weights
        self._step, zeros = update_rule(plan), tf.zeros([weights.learned.size])
        self._slots = {kind: tf.Variable(zeros, trainable=False) for kind in plan_slots(plan)}
        self._whole, self._rounded = compiled(self._whole_step), compiled(self._round)

    def load(self, state: State) -> None:
        flat = self._weights.learned
        for kind, slot in self._slots.items():
            own = flat.unpack(slot.numpy())
            given = {name: state.optimizer.get(f"{name}/{kind}", own[name]) for name in own}
            slot.assign(self._weights.stored(flat.pack(given)))

    def read(self) -> dict[str, Array]:
        flat = self._weights.learned
        by_kind = {kind: flat.unpack(slot.numpy()) for kind, slot in self._slots.items()}
        return {f"{name}/{kind}": by_kind[kind][name] for name in flat.shapes for kind in by_kind}

    def apply(self, total: Tensor, divisor: Tensor, rates: Tensor, update: Tensor) -> Tensor:
        """The gradient is `total` / `divisor`. Returns the new weights, unrounded for a trap."""
        values = self._weights.values
        slots = {kind: slot.read_value() for kind, slot in self._slots.items()}
        given = (values.read_value(), total, slots, divisor, rates, update)
        if self._config.optimizer == "lars" or self._precision.traps:
            exact, slots = self._by_tensor(*given)
            stored, slots = self._rounded(exact, slots, update)
        else:
            stored, slots = self._whole(*given)
            exact = stored
        values.assign(stored)
        for kind, slot in self._slots.items():
            slot.assign(slots[kind])
        return exact

    def _whole_step(
        self, w: Tensor, total: Tensor, slots: Slots, divisor: Tensor, rates: Tensor, update: Tensor
    ) -> Result:
        now = _moment(rates, update)
        return self._round(*self._step("", w, total / divisor, slots, now), update)

    def _by_tensor(
        self, w: Tensor, total: Tensor, slots: Slots, divisor: Tensor, rates: Tensor, update: Tensor
    ) -> Result:
        flat, now = self._weights.learned, _moment(rates, update)
        weights, gradients = flat.split(w), flat.split(total / divisor)
        parts = {kind: flat.split(slots[kind]) for kind in slots}
        for name in weights:
            own = {kind: parts[kind][name] for kind in parts}
            weights[name], own = self._step(name, weights[name], gradients[name], own, now)
            for kind in parts:
                parts[kind][name] = own[kind]
        return flat.join(weights), {kind: flat.join(parts[kind]) for kind in parts}

    def _round(self, w: Tensor, slots: Slots, update: Tensor) -> Result:
        kept = self._precision.updated
        rounded = {kind: kept(slots[kind], update, n) for n, kind in enumerate(sorted(slots), 1)}
        return kept(w, update, 0), rounded


def _moment(rates: Tensor, update: Tensor) -> Moment:
    return Moment(rates[0], rates[1], tf.cast(update + 1, tf.float32))
