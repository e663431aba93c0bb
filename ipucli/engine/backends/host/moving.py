"""Moves batch norm's moving statistics, once an update, whatever order its micro batches ran in."""

from __future__ import annotations

import math

import numpy as np

from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import Weights
from ipucli.engine.stack import Tensor, compiled, tf
from ipucli.engine.statistics import pool
from ipucli.models.operations import BatchNorm
from ipucli.planning.plan import Plan


class MovingStatistics:
    """Each cohort gives a `term` of this `shape`, and `apply` takes their sum.

    With `custom_batch_norm` there is a row for each group of `pooled` replicas, which holds the
    mean over its micro batches. Keras's layer mixes in each of the first replica's as it comes,
    and that is a sum in which earlier ones weigh less.
    """

    def __init__(self, plan: Plan, precision: Precision, weights: Weights, pooled: int) -> None:
        self._batch, self._weights, self._pooled = plan.batch, weights, pooled
        self._kept = compiled(precision.updated)
        layers = [layer for layer in plan.graph.layers if isinstance(layer.operation, BatchNorm)]
        kinds = [layer.operation for layer in layers if isinstance(layer.operation, BatchNorm)]
        self._by_optimizer = all(kind.by_optimizer for kind in kinds)
        self._momentum = kinds[0].momentum if kinds else 0.0
        self._elements = np.repeat(
            [plan.batch.micro * pooled * math.prod(layer.output_shape[:-1]) for layer in layers],
            [layer.output_shape[-1] for layer in layers],
        )
        self.shape = (
            plan.batch.replicas // pooled if self._by_optimizer else 1,
            weights.moving.size,
        )

    def term(self, statistics: Tensor, replica: Tensor, step: Tensor) -> Tensor:
        steps, momentum = self._batch.accumulation, self._momentum
        weight = 1 / steps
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
