"""The seam behind which a host may compute faster, without changing what it computes.

A cohort is the micro batches that batch norm sees as one: just one, unless it is distributed.
A lane is a run of one micro batch's images, which a core takes through the layers by itself.
"""

from __future__ import annotations

from typing import Callable, List, Mapping, NamedTuple, Sequence

from ipucli.engine.nn.operations import OnHost
from ipucli.engine.protocols import Tensor
from ipucli.planning.batch import Batch

# Computes a layer: from each of its inputs in every lane, and its weights, each lane's output.
LayerForm = Callable[[OnHost, Sequence[List[Tensor]], Sequence[Tensor]], List[Tensor]]


class Shortcuts(NamedTuple):
    """One step of the loop takes `cohorts` of `pooled` micro batches, each cut into `lanes`.

    `forms` stand in for the table of operations, by layer. With `through_xla`, each lane's
    forward and backward pass is compiled whole.
    """

    pooled: int
    lanes: tuple[int, ...]
    cohorts: int = 1
    forms: Mapping[str, LayerForm] = {}
    through_xla: bool = False

    @property
    def micro_batches(self) -> int:
        return self.cohorts * self.pooled


def no_shortcuts(batch: Batch, pooled: int) -> Shortcuts:
    """One cohort at a time, with every layer as the table of operations has it."""
    return Shortcuts(pooled, (batch.micro,))
