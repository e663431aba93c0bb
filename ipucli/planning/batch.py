"""The batch of training, and of validation."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from ipucli.core.arrays import Array


class Batch(NamedTuple):
    """One update is `accumulation` micro batches on each of `replicas`, shared by `instances`."""

    micro: int
    accumulation: int
    replicas: int
    instances: int = 1

    @property
    def size(self) -> int:
        return self.micro * self.accumulation * self.replicas

    @property
    def local_replicas(self) -> int:
        return self.replicas // self.instances

    @property
    def local_micro_batches(self) -> int:
        """How many micro batches one instance feeds for one update."""
        return self.accumulation * self.local_replicas

    def __str__(self) -> str:
        return (
            f"{self.size:,} = micro batch {self.micro:,} x accumulation {self.accumulation:,}"
            f" x replicas {self.replicas:,}"
        )


def accumulation_for(global_batch: int, micro: int, replicas: int) -> int:
    """The nearest count, with halves going to the even one as in Graphcore's application."""
    return round(Fraction(global_batch, micro * replicas))


class Validation(NamedTuple):
    """The last batch is filled with padding, which is computed and not counted."""

    size: int
    batch: Batch
    ipus_per_replica: int
    pipelined: bool

    @property
    def batches(self) -> int:
        return -(-self.size // self.batch.size)

    @property
    def padding(self) -> int:
        return self.batches * self.batch.size - self.size

    @property
    def padding_per_instance(self) -> int:
        return -(-self.padding // self.batch.instances)

    def in_global_order(self, own_rows: Array, instance: int) -> Array:
        """Put one instance's rows, one for each image, in their places among zeros."""
        import numpy as np  # `plan` should not wait for it.

        batch, row = self.batch, own_rows.shape[1:]
        turns = own_rows.reshape(-1, batch.local_replicas * batch.micro, *row)
        everyone = np.zeros((len(turns), batch.instances, *turns.shape[1:]), own_rows.dtype)
        everyone[:, instance] = turns
        return everyone.reshape(-1, *row)
