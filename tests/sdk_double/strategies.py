"""The two strategies. Both sum gradients; only under one has Keras divided the loss before."""

import tensorflow as tf
from tensorflow.python.distribute.one_device_strategy import OneDeviceExtended

from tests.sdk_double import popdist
from tests.sdk_double.device import DEVICE, poprun, require, under_poprun
from tests.sdk_double.operations import cross_replica_sum


class _Extended(OneDeviceExtended):
    def __init__(self, strategy, replicas_in_sync):
        super().__init__(strategy, "/device:CPU:0")
        self._in_sync = replicas_in_sync

    @property
    def _num_replicas_in_sync(self):
        return self._in_sync

    def _reduce_to(self, reduce_op, value, destinations, options):
        require(reduce_op is tf.distribute.ReduceOp.SUM, "only sums are known here")
        return cross_replica_sum(value)


class Strategy(tf.distribute.OneDeviceStrategy):
    """Of this class only so that stock Keras allows a loss scale, as the SDK's does."""

    def __init__(self, replicas_in_sync):
        DEVICE.record(type(self).__name__)
        tf.distribute.Strategy.__init__(self, _Extended(self, replicas_in_sync))


class IPUStrategy(Strategy):
    def __init__(
        self,
        ipu_device="/device:IPU:0",
        cpu_device="/device:CPU:0",
        enable_dataset_iterators=True,
        enable_keras_extensions=True,
    ):
        require(not under_poprun(), "under poprun, the instances would train apart")
        super().__init__(1)


class PopDistStrategy(Strategy):
    def __init__(
        self,
        ipu_device="/device:IPU:0",
        add_ipu_cross_replica_reductions=True,
        enable_dataset_iterators=True,
        enable_keras_extensions=True,
    ):
        require(under_poprun(), "poprun did not start this process")
        popdist.init()
        super().__init__(poprun("NUM_TOTAL_REPLICAS"))
