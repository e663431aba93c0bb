"""Automatic loss scaling. It counts no gradient, so the scale climbs to its ceiling."""

import tensorflow as tf
from keras.optimizer_v2.optimizer_v2 import OptimizerV2

from tests.sdk_double.device import require


class ALSOptimizer(OptimizerV2):
    def __init__(
        self,
        opt,
        initial_loss_scaling_factor=1,
        update_frequency=8,
        increase_factor=2,
        max_loss_scaling_factor=32768,
    ):
        super().__init__("ALSOptimizer")
        for factor in (initial_loss_scaling_factor, increase_factor, max_loss_scaling_factor):
            require(type(factor) is int and bin(factor).count("1") == 1, "not a power of two")
        require(update_frequency > 0, "the frequency is above 0")
        self._inner, self._period = opt, update_frequency + 1
        self._increase, self._ceiling = increase_factor, max_loss_scaling_factor / 2
        scale = float(initial_loss_scaling_factor)
        state = (tf.Variable(value, trainable=False) for value in (0, scale, scale, [0.0, 0.0]))
        self._n, self._lsf, self._prev_lsf, self._hist = state

    @property
    def loss_scaling_factor(self):
        return self._lsf.read_value()

    def get_gradients(self, loss, params):
        """The inner optimizer's own is passed by."""
        return super().get_gradients(loss * self.loss_scaling_factor, params)

    def unscaled(self, grads_and_vars):
        scale = self.loss_scaling_factor
        is_due = self._n.assign((self._n + 1) % self._period) == 0
        raised = tf.minimum(scale * self._increase, self._ceiling)
        self._lsf.assign(tf.where(is_due, raised, scale))
        return [(g / tf.cast(scale, g.dtype), variable) for g, variable in grads_and_vars]

    def apply_gradients(self, grads_and_vars, captured_grads=None, global_step=None, name=None):
        return self.apply_unscaled(self.unscaled(grads_and_vars))

    def apply_unscaled(self, grads_and_vars):
        """It counts its own steps, so the inner optimizer's count stands still."""
        return super().apply_gradients(grads_and_vars, experimental_aggregate_gradients=False)

    def _aggregate_gradients(self, grads_and_vars):
        return self._inner._aggregate_gradients(grads_and_vars)

    def _create_all_weights(self, var_list):
        _ = self.iterations
        self._inner._create_all_weights(var_list)

    def _prepare(self, var_list):
        """As in the SDK, what the inner optimizer prepares is lost."""
        self._inner._prepare(var_list)

    def _resource_apply_dense(self, grad, handle, apply_state):
        return self._inner._resource_apply_dense(grad, handle, apply_state)
