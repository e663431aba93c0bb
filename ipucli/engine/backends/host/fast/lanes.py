"""Lays micro batches, or parts of one, side by side on a host's cores."""

from __future__ import annotations

import math

from ipucli.cluster.cores import FEW_CORES
from ipucli.models.graph import Graph
from ipucli.models.operations import Opaque
from ipucli.planning.batch import Batch

# Of activations. Past this, the cores share one cohort, which needs no more memory.
_MOST_BYTES = 2**31
_LEAST_IMAGES = 4


def side_by_side(
    graph: Graph, batch: Batch, pooled: int, cores: int, most_lanes: int = FEW_CORES
) -> tuple[int, tuple[int, ...]]:
    """How many cohorts to take at once, and the sizes of the lanes of each micro batch."""
    # A user's layer may keep state, or mix its images.
    wanted = 1 if graph.has(Opaque) else min(cores, most_lanes)
    image_bytes = 4 * sum(math.prod(layer.output_shape) for layer in graph.layers)
    room = _MOST_BYTES // (image_bytes * batch.micro * pooled)
    most = max(1, min(wanted // pooled, room))
    cohorts = max(n for n in range(1, most + 1) if batch.local_micro_batches // pooled % n == 0)
    # A user's loss or metric is promised a whole micro batch.
    parts = 1 if graph.losses or graph.metrics else -(-wanted // (cohorts * pooled))
    parts = max(1, min(parts, batch.micro // _LEAST_IMAGES))
    return cohorts, tuple((batch.micro + n) // parts for n in range(parts))
