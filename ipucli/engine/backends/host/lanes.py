"""How micro batches are laid side by side on a host's cores, without changing what they compute.

A cohort is the micro batches that batch norm sees as one: just one, unless it is distributed.
A lane is a run of one micro batch's images, which a core takes through the layers by itself.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ipucli.models.operations import BatchNorm, Opaque
from ipucli.planning.batch import Batch
from ipucli.planning.plan import Plan

# Of activations. Past this, the cores share one cohort, which needs no more memory.
_MOST_BYTES = 2**31
_LEAST_IMAGES = 4


class Lanes(NamedTuple):
    """One step of the loop takes `cohorts` of `pooled` micro batches, each cut into `sizes`."""

    cohorts: int
    pooled: int
    sizes: tuple[int, ...]

    @property
    def micro_batches(self) -> int:
        return self.cohorts * self.pooled


def pooled_replicas(plan: Plan) -> int:
    """A group that spans processes would need an all-reduce in every layer, so it is not pooled."""
    group = plan.config.dbn_replica_group_size
    normalises = any(isinstance(layer.operation, BatchNorm) for layer in plan.graph.layers)
    return group if normalises and plan.batch.local_replicas % group == 0 else 1


def lay_out(plan: Plan, batch: Batch, wanted: int, pooled: int = 1) -> Lanes:
    graph = plan.graph
    if any(isinstance(layer.operation, Opaque) for layer in graph.layers):
        wanted = 1  # A user's layer may keep state, or mix its images.
    image_bytes = 4 * sum(math.prod(layer.output_shape) for layer in graph.layers)
    room = _MOST_BYTES // (image_bytes * batch.micro * pooled)
    most = max(1, min(wanted // pooled, room))
    cohorts = max(n for n in range(1, most + 1) if batch.local_micro_batches // pooled % n == 0)
    # A user's loss or metric is promised a whole micro batch.
    parts = 1 if graph.losses or graph.metrics else -(-wanted // (cohorts * pooled))
    parts = max(1, min(parts, batch.micro // _LEAST_IMAGES))
    return Lanes(cohorts, pooled, tuple((batch.micro + n) // parts for n in range(parts)))
