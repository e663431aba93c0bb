"""A host's weights. The trained ones are in one vector, and the moving statistics in another."""

from __future__ import annotations

from typing import Mapping

from ipucli.core.arrays import Array
from ipucli.engine.backends.host.flat import FlatVector
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.compat import tf
from ipucli.engine.nn.keras_model import assign
from ipucli.engine.protocols import Tensor, Variable
from ipucli.models.weights import Role
from ipucli.planning.plan import Plan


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
        self.values.assign(self.stored(self.trained.pack(arrays)))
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

    def stored(self, x: Tensor | Array) -> Tensor:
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
