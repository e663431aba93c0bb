"""A host's weights, as a few flat vectors."""

from __future__ import annotations

from typing import Mapping

from ipucli.core.arrays import Array
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.vectors import FlatVector, Pieces
from ipucli.engine.compat import tf
from ipucli.engine.nn.keras_model import assign
from ipucli.engine.protocols import NamedTensors, Tensor, Variable
from ipucli.models.weights import Role
from ipucli.planning.plan import Plan


class FlatWeights:
    """`keras` are the variables of a user's layers. Only their untrained weights live there."""

    def __init__(self, plan: Plan, precision: Precision, keras: Mapping[str, Variable]) -> None:
        self._plan, self._precision, self._keras = plan, precision, keras
        every = plan.graph.weights
        self.trained = Pieces({name: w.shape for name, w in every.items() if w.trained})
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
        self.values = {
            piece: tf.Variable(tf.zeros([flat.size]), trainable=False)
            for piece, flat in self.trained.vectors.items()
        }
        self.statistics = tf.Variable(tf.zeros([self.moving.size]), trainable=False)

    def load(self, arrays: Mapping[str, Array]) -> None:
        for piece, flat in self.trained.vectors.items():
            self.values[piece].assign(self._precision.as_weights(flat.pack(arrays)))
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
            **self.moving.unpack(self.statistics.numpy()),
            **{name: variable.numpy() for name, variable in self.keras_state.items()},
        }
        for piece, flat in self.trained.vectors.items():
            arrays.update(flat.unpack(self.values[piece].numpy()))
        return {name: arrays[name] for name in self._plan.graph.weights}

    def for_layers(self) -> NamedTensors:
        """Call it while tracing. Under 16.32, layers get an fp16 copy of the fp32 weights."""
        values = {piece: variable.read_value() for piece, variable in self.values.items()}
        if not self._precision.half_weights:
            values = {piece: self._precision.rounded(x) for piece, x in values.items()}
        for name, value in self.trained.split(values).items() if self._keras else ():
            self._keras[name].assign(value)
        return values

    def frozen_for_layers(self) -> dict[str, Tensor]:
        return {name: variable.read_value() for name, variable in self._frozen.items()}

    def named(self, values: NamedTensors) -> dict[str, Tensor]:
        """What a gradient is taken by, from the result of `for_layers`."""
        return {name: self._keras.get(name, x) for name, x in self.trained.split(values).items()}
