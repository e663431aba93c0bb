"""Pools the batch statistics that `custom_batch_norm` hands to the optimizer."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan


def pool_over_replicas(
    plan: Plan, handed: Mapping[str, Tensor], replica_mean: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    """Each replica's `handed` statistics, pooled into those of all replicas together."""
    pooled: dict[str, Tensor] = {}
    for layer in plan.graph.moving_moments:
        if layer.operation.by_optimizer:
            own = (handed[layer.mean], handed[layer.variance])
            values = plan.batch.micro * layer.values_per_image
            pooled[layer.mean], pooled[layer.variance] = pool(
                *own, values, plan.batch.replicas, replica_mean
            )
    return pooled


def pool(
    mean: Tensor,
    variance: Tensor,
    each: int | Array,
    batches: int,
    average: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """The statistics of several batches together, from those of `each` values of each one.

    The variance is E[variance + (mean - pooled mean)^2]. That holds for biased variances, so
    Bessel's correction is taken off before and put back after.
    """
    pooled, total = average(mean), each * batches
    spread = variance * ((each - 1) / each) + tf.square(mean - pooled)
    return pooled, average(spread) * (total / np.maximum(total - 1, 1))
