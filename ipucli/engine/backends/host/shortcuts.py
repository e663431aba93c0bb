"""The seam behind which a host may compute faster, without changing what it computes.

A cohort is the micro batches that batch norm sees as one: just one, unless it is distributed.
A lane is a run of one micro batch's images, which a core takes through the layers by itself.
"""

from __future__ import annotations

from typing import Callable, List, NamedTuple, Sequence

from ipucli.engine.backends.host.precision import OverflowWatch
from ipucli.engine.nn.operations import OnHost
from ipucli.engine.protocols import Tensor
from ipucli.models.graph import Layer
from ipucli.planning.batch import Batch

# Computes a layer: from each of its inputs in every lane, and its weights, each lane's output.
LayerForm = Callable[[OnHost, Sequence[List[Tensor]], Sequence[Tensor]], List[Tensor]]


class Step(NamedTuple):
    """A `form` that stands in for one layer, or for a chain of layers of which one has weights.

    `layer` is that one. The form reads `inputs`, and gives the output of the chain's last layer.
    `computes` names them all.
    """

    layer: Layer
    form: LayerForm
    inputs: tuple[str, ...]
    computes: tuple[str, ...]

    @classmethod
    def alone(cls, layer: Layer, form: LayerForm) -> Step:
        return cls(layer, form, layer.inputs, (layer.name,))


class Shortcuts(NamedTuple):
    """One turn of the loop takes `cohorts` of `pooled` micro batches, each cut into `lanes`.

    `steps` stand in for the table of operations. With `through_xla`, each lane's
    forward and backward pass is compiled whole. `watch` rounds the layers' results.
    `optimiser_rounds` limits TensorFlow's graph optimiser. A `remark` tells the user about the
    choice.
    """

    pooled: int
    lanes: tuple[int, ...]
    cohorts: int = 1
    steps: Sequence[Step] = ()
    through_xla: bool = False
    watch: type[OverflowWatch] = OverflowWatch
    optimiser_rounds: int | None = None
    has_kernels: bool = False
    remark: str = ""

    @property
    def micro_batches(self) -> int:
        return self.cohorts * self.pooled


def no_shortcuts(batch: Batch, pooled: int) -> Shortcuts:
    """One cohort at a time, with every layer as the table of operations has it."""
    return Shortcuts(pooled, (batch.micro,))
