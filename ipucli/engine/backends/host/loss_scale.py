"""The loss scale on a host: a static one, or the SDK's automatic one with its defaults."""

from __future__ import annotations

from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan, Training

# The SDK's histogram_bin_edge, ratio_threshold and max_loss_scaling_factor, which it never takes.
EDGE, _MOST_SHARE_BEYOND, _TOO_LARGE = 8192.0, 1e-5, 32768.0
# One more than its update_frequency, since it counts from 0.
_CALLS_PER_PERIOD = 9


class LossScale:
    """`state` has the IPU back end's names, so that a run can move between the two."""

    def __init__(self, plan: Plan, training: Training) -> None:
        self.is_automatic, self._static = plan.config.auto_loss_scaling, training.loss_scale
        # The SDK sees each micro batch's gradient, but in a pipeline only each update's.
        self.sees_micro_batches = len(plan.stages) == 1
        self._calls_per_update = plan.batch.accumulation if self.sees_micro_batches else 1
        first = {"scale": 1.0, "last": 1.0, "calls": 0, "counts": [0.0, 0.0]}
        self.state = {
            f"loss_scaling/{name}": tf.Variable(value, trainable=False)
            for name, value in (first.items() if self.is_automatic else ())
        }

    def value(self) -> Tensor:
        if self.is_automatic:
            return self.state["loss_scaling/scale"].read_value()
        return tf.constant(self._static, tf.float32)

    def count(self, gradient: Tensor) -> Tensor:
        """How many scaled fp16 values are below the edge, and how many beyond it."""
        beyond = tf.reduce_sum(tf.cast(tf.abs(gradient) >= EDGE, tf.float32))
        return tf.stack([gradient.shape[0] - beyond, beyond])

    def follow(self, counted: Tensor) -> None:
        """After an update. Its micro batches ran side by side, so they all had one scale."""
        scale, last, calls, counts = self.state.values()
        old, seen, made = scale.read_value(), counts + counted, calls + self._calls_per_update
        is_due = made >= _CALLS_PER_PERIOD
        new = tf.where(seen[1] > _MOST_SHARE_BEYOND * tf.reduce_sum(seen), old / 2, old * 2)
        scale.assign(tf.where(is_due & (new >= 1) & (new < _TOO_LARGE), new, old))
        last.assign(old)
        calls.assign(made % _CALLS_PER_PERIOD)
        counts.assign(tf.where(is_due, 0.0, seen))
