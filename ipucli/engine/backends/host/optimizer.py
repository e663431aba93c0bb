"""The optimizer's state on a host, and its step over each piece of the weights."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from ipucli.checkpoints.file import State
from ipucli.core.arrays import Array
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.vectors import FlatVector, Pieces
from ipucli.engine.compat import compiled_assignment, tf
from ipucli.engine.nn.update_rules import Operands, ThisUpdate, Updated, UpdateRule
from ipucli.engine.protocols import NamedTensors, Tensor, Variable


class _Step(NamedTuple):
    """The gradient is `total` / `divisor`. `piece` gives each piece its own rounding noise."""

    total: Tensor
    divisor: Tensor
    rates: Tensor
    update: Tensor
    shares: NamedTensors
    piece: Tensor


class _Stored(NamedTuple):
    weights: Variable
    slots: dict[str, Variable]


class HostOptimizer:
    """The arithmetic is in fp32. Under 16.16, its results are then rounded to fp16."""

    def __init__(
        self, rule: UpdateRule, precision: Precision, trained: Pieces,
        values: Mapping[str, Variable],
    ) -> None:  # fmt: skip
        self._rule, self._precision, self._trained = rule, precision, trained
        # As vectors, since XLA takes long to compile a step for each weight, and runs it slowly.
        shares = {} if rule.by_tensor else rule.shares()
        self._stored, self._shares = {}, {}
        for piece, flat in trained.vectors.items():
            slots = {kind: _untrained(tf.zeros([flat.size])) for kind in rule.slots}
            self._stored[piece] = _Stored(values[piece], slots)
            self._shares[piece] = {k: _untrained(flat.spread(each)) for k, each in shares.items()}
        self._step_in_place = compiled_assignment(
            lambda old, step, piece: self._kept(self._stepped(old, step, piece), step)
        )
        self._store = compiled_assignment(lambda _, new, step: self._kept(new, step))

    def load(self, state: State) -> None:
        for piece, flat in self._trained.vectors.items() if state.optimizer else ():
            for kind, slot in self._stored[piece].slots.items():
                own = flat.unpack(slot.numpy())
                given = {name: state.optimizer.get(f"{name}/{kind}", own[name]) for name in own}
                slot.assign(self._precision.as_weights(flat.pack(given)))

    def read(self) -> dict[str, Array]:
        return {
            f"{name}/{kind}": array
            for piece, flat in self._trained.vectors.items()
            for kind, slot in self._stored[piece].slots.items()
            for name, array in flat.unpack(slot.numpy()).items()
        }

    def apply(
        self, totals: NamedTensors, divisor: Tensor, rates: Tensor, update: Tensor
    ) -> NamedTensors:
        """The gradient is `totals` / `divisor`. Under traps, it returns the unrounded weights."""
        if self._rule.longest_gradient:
            now = ThisUpdate.of(rates, update)
            divisor *= self._rule.excess(self._trained.split(totals), divisor, now)
        unrounded = {}
        for number, (piece, stored) in enumerate(self._stored.items()):
            shares = {kind: each.read_value() for kind, each in self._shares[piece].items()}
            step = _Step(totals[piece], divisor, rates, update, shares, tf.constant(number))
            if self._rule.needs_norms or self._precision.traps:
                new = self._stepped(stored, step, piece)
                self._store(stored, new, step)
                unrounded[piece] = new[0]
            else:  # Without their names, pieces of one size share what is traced and compiled.
                self._step_in_place(stored, step, piece if self._rule.by_tensor else None)
        return unrounded

    def _stepped(self, stored: _Stored, step: _Step, piece: str | None) -> Updated:
        w, slots = tf.nest.map_structure(tf.convert_to_tensor, stored)
        x = Operands(w, step.total / step.divisor, slots, shares=step.shares)
        now = ThisUpdate.of(step.rates, step.update)
        if piece is None:
            return self._rule.apply(x, now)
        return self._by_tensor(x, now, self._trained.vectors[piece])

    def _by_tensor(self, x: Operands, now: ThisUpdate, flat: FlatVector) -> Updated:
        weights, gradients = flat.split(x.w), flat.split(x.g)
        parts = {kind: flat.split(slot) for kind, slot in x.slots.items()}
        for name in weights:
            own = {kind: parts[kind][name] for kind in parts}
            operands = Operands(weights[name], gradients[name], own, name)
            weights[name], own = self._rule.apply(operands, now)
            for kind in parts:
                parts[kind][name] = own[kind]
        return flat.join(weights), {kind: flat.join(parts[kind]) for kind in parts}

    def _kept(self, new: Updated, step: _Step) -> list[Tensor]:
        streams = enumerate(tf.nest.flatten(new))
        return [self._precision.updated(x, step.update, step.piece, n) for n, x in streams]


def _untrained(value: Tensor | Array) -> Variable:
    return tf.Variable(value, trainable=False)
