"""The optimizer's step on a host, over the flat vector of weights."""

from __future__ import annotations

from ipucli.checkpoints.file import State
from ipucli.core.arrays import Array
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import FlatWeights
from ipucli.engine.compat import compiled, tf
from ipucli.engine.nn.update_rules import Operands, ThisUpdate, Updated, UpdateRule
from ipucli.engine.protocols import NamedTensors, Tensor


class FlatOptimizer:
    """The arithmetic is in fp32. Under 16.16, its results are then rounded to fp16."""

    def __init__(self, rule: UpdateRule, precision: Precision, weights: FlatWeights) -> None:
        self._precision, self._weights = precision, weights
        self._rule, zeros = rule, tf.zeros([weights.trained.size])
        self._slots = {kind: tf.Variable(zeros, trainable=False) for kind in rule.slots}
        # As vectors, since XLA takes long to compile a step for each weight, and runs it slowly.
        self._shares = {
            kind: tf.Variable(weights.trained.spread(shares), trainable=False)
            for kind, shares in ({} if rule.by_tensor else rule.shares()).items()
        }
        self._at_once, self._rounded = compiled(self._whole_step), compiled(self._round)

    def load(self, state: State) -> None:
        flat = self._weights.trained
        for kind, slot in self._slots.items() if state.optimizer else ():
            own = flat.unpack(slot.numpy())
            given = {name: state.optimizer.get(f"{name}/{kind}", own[name]) for name in own}
            slot.assign(self._weights.stored(flat.pack(given)))

    def read(self) -> dict[str, Array]:
        flat = self._weights.trained
        by_kind = {kind: flat.unpack(slot.numpy()) for kind, slot in self._slots.items()}
        return {f"{name}/{kind}": by_kind[kind][name] for name in flat.shapes for kind in by_kind}

    def apply(self, total: Tensor, divisor: Tensor, rates: Tensor, update: Tensor) -> Tensor:
        """The gradient is `total` / `divisor`. Returns the new weights, unrounded for a trap."""
        values = self._weights.values
        if self._rule.longest_gradient:
            named = self._weights.trained.split(total)
            divisor *= self._rule.excess(named, divisor, ThisUpdate.of(rates, update))
        slots = {kind: slot.read_value() for kind, slot in self._slots.items()}
        shares = {kind: each.read_value() for kind, each in self._shares.items()}
        given = (Operands(values.read_value(), total, slots, shares=shares), divisor, rates, update)
        if self._rule.needs_norms or self._precision.traps:
            exact, slots = self._by_tensor(*given)
            stored, slots = self._rounded(exact, slots, update)
        else:
            stored, slots = self._at_once(*given)
            exact = stored
        values.assign(stored)
        for kind, slot in self._slots.items():
            slot.assign(slots[kind])
        return exact

    def _whole_step(self, x: Operands, divisor: Tensor, rates: Tensor, update: Tensor) -> Updated:
        if self._rule.by_tensor:
            return self._round(*self._by_tensor(x, divisor, rates, update), update)
        now = ThisUpdate.of(rates, update)
        return self._round(*self._rule.apply(x._replace(g=x.g / divisor), now), update)

    def _by_tensor(self, x: Operands, divisor: Tensor, rates: Tensor, update: Tensor) -> Updated:
        flat, now = self._weights.trained, ThisUpdate.of(rates, update)
        weights, gradients = flat.split(x.w), flat.split(x.g / divisor)
        parts = {kind: flat.split(slot) for kind, slot in x.slots.items()}
        for name in weights:
            own = {kind: parts[kind][name] for kind in parts}
            operands = Operands(weights[name], gradients[name], own, name)
            weights[name], own = self._rule.apply(operands, now)
            for kind in parts:
                parts[kind][name] = own[kind]
        return flat.join(weights), {kind: flat.join(parts[kind]) for kind in parts}

    def _round(self, w: Tensor, slots: NamedTensors, update: Tensor) -> Updated:
        kept = self._precision.updated
        rounded = {kind: kept(slots[kind], update, n) for n, kind in enumerate(sorted(slots), 1)}
        return kept(w, update, 0), rounded
