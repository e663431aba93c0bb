"""`IPUConfig`, which takes only the SDK's names, and for each only its exact type."""

import copy
from enum import Enum

from tests.sdk_double.device import DEVICE, DEVICE_SIZES, poprun, require, under_poprun

DeviceConnectionType = Enum("DeviceConnectionType", "ALWAYS ON_DEMAND PRE_COMPILE NEVER")
MergeRemoteBuffersBehaviour = Enum("MergeRemoteBuffersBehaviour", "NO_MERGING MERGE IF_BENEFICIAL")
SchedulingAlgorithm = Enum(
    "SchedulingAlgorithm", "CHOOSE_BEST CLUSTERING POST_ORDER LOOK_AHEAD SHORTEST_PATH"
)
SelectionOrder = Enum("SelectionOrder", "AUTO ZIGZAG SNAKE HOOF")
StochasticRoundingBehaviour = Enum("StochasticRoundingBehaviour", "OFF ON REPLICA_IDENTICAL_ONLY")
ENUMS = (
    DeviceConnectionType,
    MergeRemoteBuffersBehaviour,
    SchedulingAlgorithm,
    SelectionOrder,
    StochasticRoundingBehaviour,
)

# An attribute's type is that of its default. The two that select IPUs also take an int.
DEFAULTS = {
    "allow_recompute": False,
    "selection_order": SelectionOrder.AUTO,
    "serialization_output_folder": "",
    "compilation_poplar_options": {},
    "gcl_poplar_options": {},
    "auto_select_ipus": [],
    "select_ipus": [],
    "convolutions.poplar_options": {},
    "device_connection.type": DeviceConnectionType.ALWAYS,
    "device_connection.version": "",
    "device_connection.enable_remote_buffers": False,
    "slices.poplar_options": {},
    "experimental.always_rearrange_copies_on_the_host": False,
    "experimental.enable_remote_buffer_embedding": False,
    "experimental.enable_prng_stability": False,
    "experimental.multi_replica_distribution.process_index": 0,
    "experimental.multi_replica_distribution.process_count": 0,
    "floating_point_behaviour.inv": False,
    "floating_point_behaviour.div0": False,
    "floating_point_behaviour.oflo": False,
    "floating_point_behaviour.esr": StochasticRoundingBehaviour.OFF,
    "floating_point_behaviour.nanoo": False,
    "floating_point_behaviour.set_all": False,
    "io_tiles.num_io_tiles": 0,
    "io_tiles.place_ops_on_io_tiles": False,
    "io_tiles.available_memory_proportion": 0.9,
    "ipu_model.compile_ipu_code": True,
    "ipu_model.tiles_per_ipu": 0,
    "ipu_model.version": "ipu2",
    "matmuls.clear_pass_type": False,
    "matmuls.poplar_options": {},
    "norms.use_stable_statistics": False,
    "norms.experimental.distributed_batch_norm_replica_group_size": 1,
    "optimizations.math.fast": False,
    "optimizations.math.dot_strength": True,
    "optimizations.prefetch_data_streams": True,
    "optimizations.combine_embedding_lookups": False,
    "optimizations.combine_matmuls": False,
    "optimizations.enable_graph_outlining": True,
    "optimizations.merge_infeed_io_copies": True,
    "optimizations.maximum_cross_replica_sum_buffer_size": 0,
    "optimizations.maximum_reduce_scatter_buffer_size": 0,
    "optimizations.maximum_inter_ipu_copies_buffer_size": 0,
    "optimizations.maximum_send_recv_cluster_size": 0,
    "optimizations.maximum_reduce_many_buffer_size": 0,
    "optimizations.maximum_all_gather_buffer_size": 0,
    "optimizations.minimum_remote_tensor_size": 128,
    "optimizations.merge_remote_buffers": MergeRemoteBuffersBehaviour.IF_BENEFICIAL,
    "optimizations.enable_gather_simplifier": True,
    "optimizations.triangular_solve_expander_block_size": 0,
    "optimizations.cholesky_block_size": 0,
    "optimizations.enable_fast_math": False,
    "optimizations.enable_dynamic_slice_replacement": True,
    "pooling.poplar_options": {},
    "scheduling.algorithm": SchedulingAlgorithm.CHOOSE_BEST,
    "scheduling.maximum_scheduler_lookahead_depth": 5,
    "scheduling.maximum_scheduler_search_space_size": 64,
}


class _Category:
    def __init__(self, values, prefix):
        vars(self).update(_values=values, _prefix=prefix)

    def __getattr__(self, name):
        path = self._prefix + name
        if path in DEFAULTS:
            return self._values[path]
        if not any(known.startswith(f"{path}.") for known in DEFAULTS):
            raise ValueError(f"IPUConfig has no {path}")
        return _Category(self._values, f"{path}.")

    def __setattr__(self, name, value):
        path = self._prefix + name
        if path not in DEFAULTS:
            raise ValueError(f"IPUConfig has no {path}")
        types = (int, list, tuple) if path.endswith("select_ipus") else (type(DEFAULTS[path]),)
        if type(value) not in types:
            raise TypeError(f"{path} takes {types}, not {value!r}")
        self._values[path] = value


class IPUConfig(_Category):
    def __init__(self):
        super().__init__(copy.deepcopy(DEFAULTS), "")

    def configure_ipu_system(self, device="cpu"):
        for value in self._values.values():
            if isinstance(value, dict):
                check_poplar_options(value)
        self._check_device()
        group = self.norms.experimental.distributed_batch_norm_replica_group_size
        require(group >= 1, "distributed batch norm's group is below 1")
        require(0 <= self.io_tiles.num_io_tiles <= 192, "I/O tiles go from 0 to 192")
        require(group == 1 or not self.io_tiles.num_io_tiles, "distributed batch norm, I/O tiles")
        if self.floating_point_behaviour.esr.name == "REPLICA_IDENTICAL_ONLY":
            require(self.experimental.enable_prng_stability, "rounding would simply be off")
        DEVICE.configure(copy.deepcopy(self._values))

    def _check_device(self):
        connection = self.device_connection
        detached = connection.type.name in ("PRE_COMPILE", "NEVER")
        require(not detached or connection.version in ("ipu1", "ipu2", "ipu21"), "which chip?")
        if under_poprun() and detached:
            require(not self.select_ipus, "a device's index needs hardware")
            local = poprun("NUM_LOCAL_REPLICAS") * poprun("NUM_IPUS_PER_REPLICA")
            require(self.auto_select_ipus == local, "the IPUs are not this instance's")
        elif under_poprun():
            require(self.select_ipus, "under poprun, popdist must pick the device")
            require(not self.auto_select_ipus, "both auto_select_ipus and select_ipus are set")
        else:
            require(self.auto_select_ipus, "no IPUs are selected")
            require(detached or self.auto_select_ipus in DEVICE_SIZES, "there is no such device")


def check_poplar_options(options):
    texts = all(type(item) is str for pair in options.items() for item in pair)
    require(texts, f"Poplar's options are text, and these are not: {options}")
