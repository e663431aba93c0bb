"""All that a host's run learns, in flat vectors."""

from __future__ import annotations

from typing import Any, Mapping

from ipucli.core.arrays import Array
from ipucli.engine.backends.host.flat import Flat
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.keras_model import assign
from ipucli.engine.stack import Tensor, tf
from ipucli.planning.plan import Plan


class Weights:
    """`keras` are the variables of a user's layers. Of those, only statistics live there."""

    def __init__(self, plan: Plan, precision: Precision, keras: Mapping[str, Any]) -> None:
        self._plan, self._precision, self._keras = plan, precision, keras
        every = plan.graph.weights
        self.learned = Flat({name: w.shape for name, w in every.items() if not w.statistic})
        self.keras_state = {name: keras[name] for name in keras if every[name].statistic}
        moving = [name for name, w in every.items() if w.statistic and name not in keras]
        # All the means, and then all the variances.
        self.moving = Flat({name: every[name].shape for name in (*moving[::2], *moving[1::2])})
        self.values = tf.Variable(tf.zeros([self.learned.size]), trainable=False)
        self.statistics = tf.Variable(tf.zeros([self.moving.size]), trainable=False)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.values.assign(self.stored(self.learned.pack(arrays)))
        self.statistics.assign(self.moving.pack(arrays))
        assign(self.keras_state, arrays)

    def read(self) -> dict[str, Array]:
        arrays = {
            **self.learned.unpack(self.values.numpy()),
            **self.moving.unpack(self.statistics.numpy()),
            **{name: variable.numpy() for name, variable in self.keras_state.items()},
        }
        return {name: arrays[name] for name in self._plan.graph.weights}

    def stored(self, x: Tensor) -> Tensor:
        return self._precision.rounded(x) if self._precision.half_weights else x

    def for_layers(self) -> Tensor:
        """Call it while tracing. Under 16.32, layers get an fp16 copy of the fp32 weights."""
        values = self.values.read_value()
        values = values if self._precision.half_weights else self._precision.rounded(values)
        for name, value in self.learned.split(values).items() if self._keras else ():
            self._keras[name].assign(value)
        return values

    def named(self, values: Tensor) -> dict[str, Tensor]:
        """What a gradient is taken by, from the result of `for_layers`."""
        return {name: self._keras.get(name, x) for name, x in self.learned.split(values).items()}
