"""The batch statistics that `custom_batch_norm` hands to the optimizer."""

from __future__ import annotations

import math
from typing import Any, Callable, Mapping, NamedTuple

import numpy as np

from ipucli.engine.stack import Tensor, tf
from ipucli.models.operations import BatchNorm
from ipucli.planning.plan import Plan


class Statistics(NamedTuple):
    """One layer's two weights by name. A micro batch gives each channel `elements` values."""

    mean: str
    variance: str
    momentum: float
    elements: int

    @property
    def names(self) -> tuple[str, str]:
        return self.mean, self.variance


def handed_statistics(plan: Plan) -> list[Statistics]:
    return [
        Statistics(
            f"{layer.name}/moving_mean",
            f"{layer.name}/moving_variance",
            layer.operation.momentum,
            plan.batch.micro * math.prod(layer.output_shape[:-1]),
        )
        for layer in plan.graph.layers
        if isinstance(layer.operation, BatchNorm) and layer.operation.by_optimizer
    ]


def statistic_names(plan: Plan) -> frozenset[str]:
    return frozenset(name for layer in handed_statistics(plan) for name in layer.names)


def pool_over_replicas(
    plan: Plan, handed: Mapping[str, Tensor], replica_mean: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    pooled: dict[str, Tensor] = {}
    for layer in handed_statistics(plan):
        own = handed[layer.mean], handed[layer.variance]
        both = pool(*own, layer.elements, plan.batch.replicas, replica_mean)
        pooled.update(zip(layer.names, both))
    return pooled


def pool(
    mean: Tensor, variance: Tensor, each: Any, batches: int, average: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The statistics of several batches together, from those of `each` values of each one.

    The variance is E[variance + (mean - pooled mean)^2]. That holds for biased variances, so
    Bessel's correction is taken off before and put back after.
    """
    pooled, total = average(mean), each * batches
    spread = variance * ((each - 1) / each) + tf.square(mean - pooled)
    return pooled, average(spread) * (total / np.maximum(total - 1, 1))
