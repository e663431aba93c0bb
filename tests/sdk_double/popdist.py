"""popdist, with MPI between the instances."""

import numpy as np
import tensorflow as tf

from tests.sdk_double.device import poprun, require, under_poprun

_joined = []


def init():
    if getNumInstances() > 1 and not _joined:
        from mpi4py import MPI

        _joined.append(MPI.COMM_WORLD.Dup())


def getNumInstances():
    return poprun("NUM_TOTAL_REPLICAS") // poprun("NUM_LOCAL_REPLICAS")


def getInstanceIndex():
    return poprun("REPLICA_INDEX_OFFSET", 0) // poprun("NUM_LOCAL_REPLICAS")


def set_ipu_config(config, ipus_per_replica=None, configure_device=True):
    require(under_poprun(), "poprun did not start this process")
    require(ipus_per_replica == poprun("NUM_IPUS_PER_REPLICA"), "poprun gave other IPUs")
    if configure_device:
        config.select_ipus = [getInstanceIndex()]
    config.experimental.multi_replica_distribution.process_count = getNumInstances()
    config.experimental.multi_replica_distribution.process_index = getInstanceIndex()


def allreduce(value, reduce_op, tensor_name=None):
    require(reduce_op is tf.distribute.ReduceOp.SUM, "only sums are known here")
    require(
        value.dtype in (tf.float16, tf.float32, tf.int32, tf.int64), f"{value.dtype}: no kernel"
    )
    return tf.constant(np.sum(from_all_instances(value.numpy()), 0), value.dtype)


def from_all_instances(value):
    if getNumInstances() == 1:
        return [value]
    require(_joined, "popdist.init has not been called")
    return _joined[0].allgather(value)
