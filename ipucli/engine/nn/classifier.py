"""A trained model as a function of raw pixels, in fp32."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.compat import tf
from ipucli.engine.data.scaling import normalise
from ipucli.engine.nn import losses
from ipucli.engine.nn.keras_model import assign, build_model, named_weights
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan


class Classifier:
    def __init__(self, plan: Plan, weights: Mapping[str, Array]) -> None:
        self._plan, self.model = plan, build_model(plan, None, "float32")
        assign(named_weights(self.model), weights)
        self._traced = tf.function(self.probabilities, autograph=False)

    def __call__(self, images: Array) -> Array:
        return np.asarray(self._traced(tf.constant(images)))

    def probabilities(self, images: Tensor) -> Tensor:
        """`images` is a batch of pixels from 0 to 255."""
        config = self._plan.config
        inputs = tf.cast(images, tf.uint8 if config.eight_bit_transfer else tf.float32)
        if not config.accelerator_side_preprocess:
            inputs = normalise(inputs, self._plan.dataset.scaling)
        return losses.probabilities(self.model(inputs, training=False))
