"""A trained model as a function from a batch of pixels to logits, on a host."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.backends.host.forward import ForwardPass, Shortcuts
from ipucli.engine.backends.host.precision import OverflowWatch, Precision
from ipucli.engine.compat import tf
from ipucli.engine.data.scaling import normalise
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan


class HostClassifier:
    """It takes up to as many images as its lanes hold. Pixels go from 0 to 255."""

    def __init__(
        self, plan: Plan, weights: Mapping[str, Array], precision: Precision, shortcuts: Shortcuts
    ) -> None:
        self._size = sum(shortcuts.lanes)
        forward = ForwardPass(plan, self._size, precision, shortcuts.chains)
        named = {name: tf.constant(np.asarray(x, np.float32)) for name, x in weights.items()}

        def logits(images: Tensor) -> Tensor:
            lanes = tf.split(images, shortcuts.lanes)
            if not plan.config.accelerator_side_preprocess:
                lanes = [normalise(lane, plan.dataset.scaling) for lane in lanes]
            done = forward(lanes, named, OverflowWatch(precision), training=False)
            return tf.concat(done.logits, 0)

        self._logits = tf.function(logits, autograph=False)

    def __call__(self, images: Array) -> Array:
        filled = np.pad(images, [(0, self._size - len(images)), (0, 0), (0, 0), (0, 0)])
        return np.asarray(self._logits(tf.constant(filled)))[: len(images)]
