"""A host's weights and its optimizer's state, each as one flat vector."""

from __future__ import annotations

import itertools
import math
from typing import Any, Dict, Mapping, Tuple

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.core.arrays import Array
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.compat import compiled_once, tf
from ipucli.engine.nn.keras_model import assign
from ipucli.engine.nn.update_rules import Operands, ThisUpdate, Updated, UpdateRule
from ipucli.engine.protocols import NamedTensors, Tensor, Variable
from ipucli.models.weights import Role, Shape
from ipucli.planning.plan import Plan

# The trained weights, and the slots by kind.
_Stored = Tuple[Variable, Dict[str, Variable]]


class FlatVector:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self._sizes = shapes, [math.prod(shape) for shape in shapes.values()]
        *self._starts, self.size = itertools.accumulate(self._sizes, initial=0)

    def join(self, tensors: Mapping[str, Tensor]) -> Tensor:
        return tf.concat([tf.reshape(tensors[name], [-1]) for name in self.shapes] or [[]], 0)

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        # Not tf.split, which hands long vectors to other threads and waits for them.
        places = zip(self.shapes.items(), self._starts, self._sizes)
        return {
            name: tf.reshape(tf.slice(vector, [start], [size]), shape)
            for (name, shape), start, size in places
        }

    def split_rows(self, rows: Tensor) -> dict[str, Tensor]:
        """Each tensor gains a first axis, from that of a matrix of such vectors."""
        parts = tf.split(tf.reshape(rows, [-1, self.size]), self._sizes, 1)
        count = tf.shape(rows)[0]
        return {n: tf.reshape(x, [count, *self.shapes[n]]) for n, x in zip(self.shapes, parts)}

    def pack(self, arrays: Mapping[str, Array]) -> Array:
        parts = [np.zeros(0), *(arrays[name].ravel() for name in self.shapes)]
        return np.concatenate(parts, out=np.empty(self.size, np.float32))

    def spread(self, numbers: Mapping[str, float]) -> Array:
        """A vector that has each tensor's number in all of its places."""
        return np.repeat(np.array([numbers[name] for name in self.shapes], np.float32), self._sizes)

    def unpack(self, vector: Array) -> dict[str, Array]:
        parts = np.split(vector, self._starts[1:])
        return {name: x.reshape(self.shapes[name]) for name, x in zip(self.shapes, parts)}


class FlatWeights:
    """`keras` are the variables of a user's layers. Only their untrained weights live there."""

    def __init__(self, plan: Plan, precision: Precision, keras: Mapping[str, Variable]) -> None:
        self._plan, self._precision, self._keras = plan, precision, keras
        every = plan.graph.weights
        self.trained = FlatVector({name: w.shape for name, w in every.items() if w.trained})
        self.keras_state = {name: keras[name] for name in keras if not every[name].trained}
        moments = plan.graph.moving_moments
        moving = [*(each.mean for each in moments), *(each.variance for each in moments)]
        self.moving = FlatVector({name: every[name].shape for name in moving})
        self._frozen = {
            name: tf.Variable(tf.zeros(weight.shape), trainable=False)
            for name, weight in every.items()
            if weight.frozen and name not in keras
        }
        self._frozen_as_given: dict[str, Array] = {}
        self.values = tf.Variable(tf.zeros([self.trained.size]), trainable=False)
        self.statistics = tf.Variable(tf.zeros([self.moving.size]), trainable=False)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.values.assign(self.rounded(self.trained.pack(arrays)))
        self.statistics.assign(self.moving.pack(arrays))
        assign(self.keras_state, arrays)
        for name, variable in self._frozen.items():
            if arrays[name] is not self._frozen_as_given.get(name):
                given = self._frozen_as_given[name] = arrays[name]
                value = tf.cast(given, tf.float32)
                is_statistic = self._plan.graph.weights[name].role is Role.STATISTIC
                variable.assign(value if is_statistic else self._precision.rounded(value))

    def read(self) -> dict[str, Array]:
        arrays = {
            **self._frozen_as_given,
            **self.trained.unpack(self.values.numpy()),
            **self.moving.unpack(self.statistics.numpy()),
            **{name: variable.numpy() for name, variable in self.keras_state.items()},
        }
        return {name: arrays[name] for name in self._plan.graph.weights}

    def rounded(self, x: Tensor | Array) -> Tensor:
        x = tf.convert_to_tensor(x)
        return self._precision.rounded(x) if self._precision.half_weights else x

    def for_layers(self) -> Tensor:
        """Call it while tracing. Under 16.32, layers get an fp16 copy of the fp32 weights."""
        values = self.values.read_value()
        values = values if self._precision.half_weights else self._precision.rounded(values)
        for name, value in self.trained.split(values).items() if self._keras else ():
            self._keras[name].assign(value)
        return values

    def frozen_for_layers(self) -> dict[str, Tensor]:
        return {name: variable.read_value() for name, variable in self._frozen.items()}

    def named(self, values: Tensor) -> dict[str, Tensor]:
        """What a gradient is taken by, from the result of `for_layers`."""
        return {name: self._keras.get(name, x) for name, x in self.trained.split(values).items()}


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
        # Given the variables, XLA writes over them, which spares a third of the memory traffic.
        self._step_in_place = compiled_once(self._step_and_store)
        self._store_in_place = compiled_once(self._store)

    def load(self, state: State) -> None:
        flat = self._weights.trained
        for kind, slot in self._slots.items() if state.optimizer else ():
            own = flat.unpack(slot.numpy())
            given = {name: state.optimizer.get(f"{name}/{kind}", own[name]) for name in own}
            slot.assign(self._weights.rounded(flat.pack(given)))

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
        shares = {kind: each.read_value() for kind, each in self._shares.items()}
        stored, step = (values, self._slots), (total, shares, divisor, rates, update)
        if not (self._rule.needs_norms or self._precision.traps):
            self._step_in_place(stored, step)
            return values.read_value()
        exact = self._stepped(stored, *step)
        self._store_in_place(stored, exact, update)
        return exact[0]

    def _step_and_store(self, stored: _Stored, step: tuple[Any, ...]) -> None:
        self._store(stored, self._stepped(stored, *step), step[-1])

    def _stepped(
        self, stored: _Stored, total: Tensor, shares: NamedTensors, divisor: Tensor, rates: Tensor,
        update: Tensor,
    ) -> Updated:  # fmt: skip
        w, slots = tf.nest.map_structure(tf.convert_to_tensor, stored)
        x, now = Operands(w, total / divisor, slots, shares=shares), ThisUpdate.of(rates, update)
        by_tensor = self._rule.by_tensor or self._precision.traps
        return self._by_tensor(x, now) if by_tensor else self._rule.apply(x, now)

    def _by_tensor(self, x: Operands, now: ThisUpdate) -> Updated:
        flat = self._weights.trained
        weights, gradients = flat.split(x.w), flat.split(x.g)
        parts = {kind: flat.split(slot) for kind, slot in x.slots.items()}
        for name in weights:
            own = {kind: parts[kind][name] for kind in parts}
            operands = Operands(weights[name], gradients[name], own, name)
            weights[name], own = self._rule.apply(operands, now)
            for kind in parts:
                parts[kind][name] = own[kind]
        return flat.join(weights), {kind: flat.join(parts[kind]) for kind in parts}

    def _store(self, stored: _Stored, new: Updated, update: Tensor) -> None:
        for stream, (variable, value) in enumerate(zip(*map(tf.nest.flatten, (stored, new)))):
            variable.assign(self._precision.updated(value, update, stream))
