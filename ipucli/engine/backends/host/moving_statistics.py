"""Moves batch norm's moving statistics, once an update, whatever order its micro batches ran in."""

from __future__ import annotations

import numpy as np

from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import FlatWeights
from ipucli.engine.compat import compiled, tf
from ipucli.engine.nn.statistics import pool
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan


class MovingStatistics:
    """Each cohort gives a `term` of this `shape`, and `apply` takes their sum.

    With `custom_batch_norm` there is a row for each group of `pooled` replicas, which holds the
    mean over its micro batches. Keras's layer mixes in each of the first replica's as it comes,
    and that is a sum in which earlier ones weigh less.
    """

    def __init__(self, plan: Plan, precision: Precision, weights: FlatWeights, pooled: int) -> None:
        self._batch, self._weights, self._pooled = plan.batch, weights, pooled
        self._kept = compiled(precision.updated)
        layers = plan.graph.moving_moments  # One option chooses them all, so they move alike.
        self._by_optimizer = all(layer.operation.by_optimizer for layer in layers)
        self._momentum = layers[0].operation.momentum if layers else 0.0
        self._elements = np.repeat(
            [plan.batch.micro * pooled * layer.values_per_image for layer in layers],
            [layer.channels for layer in layers],
        )
        self.shape = (
            plan.batch.replicas // pooled if self._by_optimizer else 1,
            weights.moving.size,
        )

    def term(self, statistics: Tensor, replica: Tensor, step: Tensor) -> Tensor:
        steps, momentum = self._batch.accumulation, self._momentum
        weight: Tensor | float = 1 / steps
        if not self._by_optimizer:
            weight = (1 - momentum) * momentum ** tf.cast(steps - 1 - step, tf.float32)
        row = tf.one_hot(replica // self._pooled, self.shape[0]) * weight
        return row[:, None] * statistics

    def apply(self, total: Tensor, update: Tensor) -> None:
        moving, momentum = self._weights.statistics, self._momentum
        if not self._by_optimizer:
            new = momentum**self._batch.accumulation * moving + total[0]
            moving.assign(self._kept(new, update, -1))
            return
        means, variances = tf.split(total, 2, axis=1)
        pooled = pool(
            means, variances, self._elements, self.shape[0], lambda x: tf.reduce_mean(x, 0)
        )
        moving.assign(momentum * moving + (1 - momentum) * tf.concat(pooled, 0))
