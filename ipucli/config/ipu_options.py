"""The attributes of the SDK's `IPUConfig`, for `ipu-options` and `validation-ipu-options`."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from ipucli.core.errors import InputError
from ipucli.core.kinds import Boolean, Choice, Integer, Kind, Number, Raw, Text, Words
from ipucli.core.text import did_you_mean, quote


class SdkEnum(Choice):
    """A choice that the SDK takes as a member of its enum `class_name`."""

    def __init__(
        self, class_name: str, names: str, aliases: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(names.split(), aliases)
        self.class_name = class_name


ROUNDING = SdkEnum(
    "StochasticRoundingBehaviour",
    "OFF ON REPLICA_IDENTICAL_ONLY",
    {"true": "ON", "false": "OFF", "ri": "REPLICA_IDENTICAL_ONLY"},
)
SCHEDULING = SdkEnum(
    "SchedulingAlgorithm", "CHOOSE_BEST CLUSTERING POST_ORDER LOOK_AHEAD SHORTEST_PATH"
)
CONNECTION = SdkEnum("DeviceConnectionType", "ALWAYS ON_DEMAND PRE_COMPILE")
SIZE = Integer(0, 2**40)

ATTRIBUTES: dict[str, Kind] = {
    **dict.fromkeys(
        [
            "allow_recompute",
            "device_connection.enable_remote_buffers",
            "experimental.always_rearrange_copies_on_the_host",
            "experimental.enable_prng_stability",
            "experimental.enable_remote_buffer_embedding",
            "floating_point_behaviour.div0",
            "floating_point_behaviour.inv",
            "floating_point_behaviour.nanoo",
            "floating_point_behaviour.oflo",
            "floating_point_behaviour.set_all",
            "io_tiles.place_ops_on_io_tiles",
            "ipu_model.compile_ipu_code",
            "matmuls.clear_pass_type",
            "norms.use_stable_statistics",
            "optimizations.combine_embedding_lookups",
            "optimizations.combine_matmuls",
            "optimizations.enable_dynamic_slice_replacement",
            "optimizations.enable_fast_math",
            "optimizations.enable_gather_simplifier",
            "optimizations.enable_graph_outlining",
            "optimizations.math.dot_strength",
            "optimizations.math.fast",
            "optimizations.merge_infeed_io_copies",
            "optimizations.prefetch_data_streams",
        ],
        Boolean(),
    ),
    **dict.fromkeys(
        [
            "ipu_model.tiles_per_ipu",
            "optimizations.cholesky_block_size",
            "optimizations.maximum_all_gather_buffer_size",
            "optimizations.maximum_cross_replica_sum_buffer_size",
            "optimizations.maximum_inter_ipu_copies_buffer_size",
            "optimizations.maximum_reduce_many_buffer_size",
            "optimizations.maximum_reduce_scatter_buffer_size",
            "optimizations.maximum_send_recv_cluster_size",
            "optimizations.minimum_remote_tensor_size",
            "optimizations.triangular_solve_expander_block_size",
            "scheduling.maximum_scheduler_lookahead_depth",
            "scheduling.maximum_scheduler_search_space_size",
        ],
        SIZE,
    ),
    "device_connection.version": Choice(["ipu1", "ipu2", "ipu21"]),
    "floating_point_behaviour.esr": ROUNDING,
    "io_tiles.available_memory_proportion": Number(above=0, most=1),
    "io_tiles.num_io_tiles": Integer(0, 192),
    "ipu_model.version": Choice(["ipu1", "ipu2", "ipu21"]),
    "optimizations.merge_remote_buffers": SdkEnum(
        "MergeRemoteBuffersBehaviour", "NO_MERGING MERGE IF_BENEFICIAL"
    ),
    "scheduling.algorithm": SCHEDULING,
    "selection_order": SdkEnum("SelectionOrder", "AUTO ZIGZAG SNAKE HOOF"),
    "serialization_output_folder": Text(),
}
# Each of these is a dictionary of text, whose keys only Poplar knows and may have dots.
POPLAR_OPTIONS = (
    "compilation_poplar_options",
    "convolutions.poplar_options",
    "gcl_poplar_options",
    "matmuls.poplar_options",
    "pooling.poplar_options",
    "slices.poplar_options",
)
# Setting these would make the run differ from its plan. The value says what to use instead.
_PLANNED = {
    "auto_select_ipus": "num-replicas",
    "device_connection.type": "on-demand or compile-only",
    "select_ipus": "num-replicas",
    "experimental.multi_replica_distribution.process_count": "poprun",
    "experimental.multi_replica_distribution.process_index": "poprun",
    "norms.experimental.distributed_batch_norm_replica_group_size": "dbn-replica-group-size",
}


def dotted(key: str, raw: Raw) -> Iterator[tuple[str, Raw]]:
    """Nested mappings and dotted names say the same."""
    if not isinstance(raw, dict):
        yield key, raw
        return
    for inner, value in raw.items():
        yield from dotted(f"{key}.{inner}", value)


def poplar_option(name: str) -> tuple[str, str] | None:
    """The dictionary and the key in it, if `name` is one of Poplar's options."""
    for attribute in POPLAR_OPTIONS:
        if name.startswith(f"{attribute}."):
            return attribute, name[len(attribute) + 1 :]
    return None


def read_attribute(name: str, raw: Raw) -> Any:
    if name in ATTRIBUTES:
        return ATTRIBUTES[name].read(raw)
    if poplar_option(name):
        text = Words().read(raw)
        return text.lower() if text in ("True", "False") else text
    if name in POPLAR_OPTIONS:
        raise InputError("invalid-value", "it is a mapping", f"write {name}.KEY: VALUE")
    if name in _PLANNED:
        raise InputError("conflicting-parameters", "the plan decides it", f"use {_PLANNED[name]}")
    hint = did_you_mean(name, [*ATTRIBUTES, *POPLAR_OPTIONS]) or "see the SDK's IPUConfig"
    raise InputError("unknown-parameter", f"IPUConfig has no {quote(name)}", hint)
