"""Brings each micro batch's results to the host, from every replica."""

from __future__ import annotations

from typing import Callable

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.backends.ipu.sdk import ipu
from ipucli.engine.compat import keras, tf
from ipucli.engine.protocols import Tensor


class Outfeed(keras.metrics.Mean):  # type: ignore[misc, name-defined]
    """A metric only so that Keras calls it. Keras's own logs come from one replica alone."""

    def __init__(self, measure: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(name="outfeed", dtype="float32")
        self._measure = measure
        self._queue = ipu.ipu_outfeed_queue.IPUOutfeedQueue()

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: object = None) -> object:
        values = self._measure(y_true, y_pred)
        self._queue.enqueue(values)
        return super().update_state(tf.reduce_mean(values))

    def take(self, *shape: int) -> Array:
        """All that has arrived, by step and then by replica: the order in which they were fed."""
        return np.asarray(self._queue.dequeue()).reshape(shape)
