"""The instances of a poprun job."""

from __future__ import annotations

import json

import numpy as np

from ipucli.cluster.group import ProcessGroup, Value
from ipucli.cluster.launch import Launch
from ipucli.core.arrays import Array
from ipucli.engine.backends.horovod import check_ranks, confirm_ranks
from ipucli.engine.backends.ipu.sdk import distributed, popdist
from ipucli.engine.compat import tf


class PopdistGroup(ProcessGroup):
    def __init__(self, launch: Launch) -> None:
        confirm_ranks(launch)  # Horovod first, in the order that Graphcore's application uses.
        popdist.init()
        self.rank, self.size = popdist.getInstanceIndex(), popdist.getNumInstances()
        check_ranks(launch, "popdist", self.rank, self.size)

    def sum(self, array: Array) -> Array:
        """popdist has kernels for integers, fp16 and fp32, on the CPU alone."""
        with tf.device("/CPU:0"):
            total = distributed.allreduce(tf.constant(array), tf.distribute.ReduceOp.SUM)
        return np.asarray(total)

    def gather(self, value: Value) -> list[Value]:
        """popdist moves only tensors of one shape, so each fills its own row of zeros."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        lengths = self.sum(np.eye(self.size, dtype=np.int32)[self.rank] * np.int32(len(text)))
        rows = np.zeros((self.size, lengths.max()), np.int32)
        rows[self.rank, : len(text)] = text
        texts = self.sum(rows).astype(np.uint8)
        return [json.loads(row[:length].tobytes()) for row, length in zip(texts, lengths)]
