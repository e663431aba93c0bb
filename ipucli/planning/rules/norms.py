"""The norm layer against the model, the batch and the IPUs."""

from __future__ import annotations

import math
from functools import reduce

from ipucli.core.words import count
from ipucli.models.norms import KERAS_MOMENTUM
from ipucli.models.operations import BatchNorm, GroupNorm
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("group-norm-channels")
def group_norm_channels(draft: Draft) -> Problems:
    """A layer's channels cannot be divided into group norm's groups."""
    if draft.config.norm_layer["name"] != "group_norm":
        return
    key = "num_groups" if "num_groups" in draft.config.norm_layer else "channels_per_group"
    asked = draft.config.norm_layer[key]
    norms = [layer for layer in draft.graph.layers if isinstance(layer.operation, GroupNorm)]
    if uneven := [layer for layer in norms if layer.output_shape[-1] % asked]:
        common = reduce(math.gcd, (layer.output_shape[-1] for layer in norms))
        message = (
            f"{key} is {asked}, but {uneven[0].name} has {uneven[0].output_shape[-1]} channels"
        )
        hint = f"set norm-layer.{key}: {math.gcd(asked, common)}, or another divisor of {common}"
        yield Problem(f"norm-layer.{key}", message, hint)


@RULES.warning("no-effect")
def stock_batch_norm_momentum(draft: Draft) -> Problems:
    """`batch_norm` is given a `momentum`."""
    norm = draft.config.norm_layer
    if norm["name"] == "batch_norm" and norm.get("momentum", KERAS_MOMENTUM) != KERAS_MOMENTUM:
        message = f"momentum has no effect on batch_norm, which always uses {KERAS_MOMENTUM}"
        yield Problem("norm-layer.momentum", message, "set norm-layer.name: custom_batch_norm")


@RULES.warning("batch-norm-of-one")
def batch_norm_of_one(draft: Draft) -> Problems:
    """Batch norm trains on one image at a time."""
    config = draft.config
    if config.training and config.micro_batch_size * config.dbn_replica_group_size == 1:
        normed = (layer for layer in draft.graph.layers if layer.statistics)
        if any(layer.is_trained for layer in normed):
            message = (
                "batch norm sees one image at a time, however large the global batch, so the "
                "model will score far worse than it trains"
            )
            yield Problem("micro-batch-size", message, "set micro-batch-size: 8, or use group_norm")


@RULES.warning("batch-norm-in-pipeline", ipu_only=True)
def batch_norm_in_pipeline(draft: Draft) -> Problems:
    """`batch_norm` trains in a pipeline, where the SDK gets its moving statistics wrong."""
    config = draft.config
    exposed = config.training and draft.stages > 1 and config.norm_layer["name"] == "batch_norm"
    if exposed and draft.graph.has(BatchNorm):
        message = "in a pipeline, the SDK does not update batch_norm's moving statistics properly"
        hint = "set norm-layer: {name: custom_batch_norm, momentum: 0.97}"
        yield Problem("norm-layer", message, hint)


@RULES.error("dbn-needs-single-ipu")
def dbn_needs_single_ipu(draft: Draft) -> Problems:
    """Distributed batch norm is on, and a replica has several IPUs."""
    if draft.config.dbn_replica_group_size > 1 and draft.ipus_per_replica > 1:
        yield Problem(
            "dbn-replica-group-size",
            f"distributed batch norm needs a replica on one IPU, not on {draft.ipus_per_replica}",
            f"set dbn-replica-group-size: 1, or device-mapping: {[0] * draft.stages}",
        )


@RULES.error("dbn-group-not-dividing-replicas")
def dbn_group_not_dividing_replicas(draft: Draft) -> Problems:
    """`dbn-replica-group-size` does not divide the replicas."""
    group, replicas = draft.config.dbn_replica_group_size, draft.config.num_replicas
    if replicas % group:
        message = f"{count(replicas, 'replica')} cannot be divided into groups of {group}"
        hint = f"set dbn-replica-group-size: {math.gcd(group, replicas)}"
        yield Problem("dbn-replica-group-size", message, hint)
