"""A graph's forward pass on a host, and the shortcuts by which it may compute faster.

A cohort is the micro batches that batch norm sees as one: just one, unless it is distributed.
A lane is a run of one micro batch's images, which a core takes through the layers by itself.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, List, Mapping, NamedTuple, Sequence

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import RunError
from ipucli.engine.backends.host.precision import OverflowWatch, Precision
from ipucli.engine.backends.host.vectors import FlatVector
from ipucli.engine.compat import XLA_CAN_ASSIGN, tf
from ipucli.engine.nn.keras_model import build_model, named_weights
from ipucli.engine.nn.operations import OnHost, implementation_of
from ipucli.engine.protocols import KerasLayer, NamedTensors, Tensor, Variable
from ipucli.models.graph import INPUT, Graph, Layer
from ipucli.models.operations import Opaque
from ipucli.planning.plan import Plan
from ipucli.planning.steps import Batch

# Computes a layer: from each of its inputs in every lane, and its weights, each lane's output.
LayerForm = Callable[[OnHost, Sequence[List[Tensor]], Sequence[Tensor]], List[Tensor]]


class Chain(NamedTuple):
    """A `form` that stands in for one layer, or for a chain of layers of which one has weights.

    `layer` is that one. The form reads `inputs`, and gives the output of the chain's last layer.
    `computes` names them all.
    """

    layer: Layer
    form: LayerForm
    inputs: tuple[str, ...]
    computes: tuple[str, ...]

    @classmethod
    def alone(cls, layer: Layer, form: LayerForm) -> Chain:
        return cls(layer, form, layer.inputs, (layer.name,))


class Shortcuts(NamedTuple):
    """One turn of the loop takes `cohorts` of `pooled` micro batches, each cut into `lanes`.

    `chains` stand in for the table of operations. With `through_xla`, each lane's
    forward and backward pass is compiled, and with `whole_update` the optimizer's step with it.
    `watch` rounds the layers' results. `optimiser_rounds` limits TensorFlow's graph optimiser.
    `in_one_thread` runs an update's operations one after another. A `remark` tells the user about
    the choice.
    """

    pooled: int
    lanes: tuple[int, ...]
    cohorts: int = 1
    chains: Sequence[Chain] = ()
    through_xla: bool = False
    whole_update: bool = False
    watch: type[OverflowWatch] = OverflowWatch
    optimiser_rounds: int | None = None
    in_one_thread: bool = False
    has_kernels: bool = False
    remark: str = ""

    @property
    def micro_batches(self) -> int:
        return self.cohorts * self.pooled


def no_shortcuts(batch: Batch, pooled: int) -> Shortcuts:
    """One cohort at a time, with every layer as the table of operations has it."""
    return Shortcuts(pooled, (batch.micro,))


def gpu_shortcuts(graph: Graph, batch: Batch, pooled: int, processes: int) -> Shortcuts:
    """XLA joins a GPU's thousand small launches into few. It may not know a user's operations."""
    if graph.has(Opaque) or graph.losses or graph.metrics:
        return no_shortcuts(batch, pooled)
    # Neither reading the next batch nor an all-reduce can be compiled.
    is_whole = processes == 1 and batch.local_micro_batches == pooled and XLA_CAN_ASSIGN
    return no_shortcuts(batch, pooled)._replace(
        through_xla=pooled == 1,
        whole_update=is_whole,
        remark="compiled by XLA" * (is_whole or pooled == 1),
    )


class ForwardResults(NamedTuple):
    """`statistics` are batch norm's, by the weights that they move. `losses` are Keras layers'."""

    logits: list[Tensor]
    statistics: NamedTensors
    losses: list[Tensor]


class ForwardPass:
    """A user's Keras layers read `keras_variables`. All other layers are given their weights."""

    def __init__(
        self,
        plan: Plan,
        micro_batch: int,
        precision: Precision,
        chains: Sequence[Chain],
        graph: Graph | None = None,
    ) -> None:
        """`graph` is the part of the Plan's to compute, if not all of it."""
        self._plan, self._precision = plan, precision
        self._chains = _in_order(graph or plan.graph, chains)
        self._keras_layers: dict[str, KerasLayer] = {}
        self.keras_variables: dict[str, Variable] = {}
        self.has_losses = False
        if plan.graph.has(Opaque):
            model = build_model(plan, micro_batch, "float32")
            self._keras_layers = {layer.name: layer for layer in model.layers}
            self.keras_variables, self.has_losses = named_weights(model), bool(model.losses)

    def __call__(
        self,
        lanes: Sequence[Tensor],
        weights: NamedTensors,
        watch: OverflowWatch,
        *,
        training: bool,
        draws: Tensor | None = None,
    ) -> ForwardResults:
        """Batch norm sees all the lanes of images as one batch. `draws` are for random layers."""
        columns = iter(() if draws is None else tf.unstack(draws, axis=1))
        precision = self._precision
        statistics: NamedTensors = {}
        losses: list[Tensor] = []
        outputs = {INPUT: [*map(precision.as_input, lanes)]}
        for layer, form, reads, (*_, last) in self._chains:
            rounded = partial(watch.rounded, layer=layer.name)
            at = OnHost(
                layer, precision.dtype, self._plan.dataset.scaling, training, rounded,
                precision.multiply, self._keras_layers, statistics, losses,
            )  # fmt: skip
            inputs = [outputs[name] for name in reads]
            if layer.operation.is_random and draws is not None:
                inputs.append(tf.split(next(columns), [lane.shape[0] for lane in lanes]))
            outputs[last] = form(at, inputs, self._weights_of(layer, weights))
        return ForwardResults(outputs[last], statistics, losses)

    def _weights_of(self, layer: Layer, weights: NamedTensors) -> list[Tensor]:
        """In training, `weights` has no statistics that move, since no layer reads those then."""
        given = (name for name in layer.named_weights if name not in self.keras_variables)
        own = [weights[name] for name in given if name in weights]
        if implementation_of(layer.operation).fp32_weights:
            return own
        return [tf.cast(weight, self._precision.dtype) for weight in own]


def _in_order(graph: Graph, chains: Sequence[Chain]) -> list[Chain]:
    """Each of `chains` in the place of its last layer, and a plain one for every layer left."""
    given = {name: chain for chain in chains for name in chain.computes}
    each = ((x.name, given.get(x.name) or Chain.alone(x, plain_form)) for x in graph.layers)
    return [chain for name, chain in each if name == chain.computes[-1]]


def plain_form(
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor]
) -> list[Tensor]:
    """Compute a layer as the table of operations has it."""
    operation = at.layer.operation
    compute = partial(implementation_of(operation).on_host, operation, at)
    if operation.mixes_images and at.training and len(inputs[0]) > 1:
        whole = compute(*(tf.concat(lanes, 0) for lanes in inputs), *weights)
        return tf.split(whole, [lane.shape[0] for lane in inputs[0]])
    return [compute(*lane, *weights) for lane in zip(*inputs)]


def repeat(turn: Callable[[Tensor], NamedTensors], count: Tensor) -> NamedTensors:
    """Trace a loop of `count` turns, and stack their results, which travel as one vector."""
    vectors = []

    def body(index: Tensor, rows: Any) -> tuple[Tensor, object]:
        results = turn(index)
        vectors.append(FlatVector({name: tuple(x.shape) for name, x in results.items()}))
        return index + 1, rows.write(index, vectors[-1].join(results))

    first = (0, tf.TensorArray(tf.float32, size=count))
    _, rows = tf.while_loop(lambda i, _: i < count, body, first, parallel_iterations=1)
    return vectors[-1].split_rows(rows.stack())


def as_arrays(tensors: NamedTensors) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def check_overflows(
    plan: Plan, precision: Precision, results: Mapping[str, Array], first_update: int | None = None
) -> None:
    """Under `fp-exceptions`, end the run at the first overflow. Validation has no updates."""
    rows, places = np.nonzero(results.get("overflows", [[]]))
    if len(rows):
        place = precision.places[places[0]]
        when = "validation" if first_update is None else f"update {first_update + int(rows[0]):,}"
        is_scaled = "gradient" in place and plan.config.loss_scaling
        hint = "lower loss-scaling" if is_scaled else "lower the learning rate, or add a warm-up"
        raise RunError(f"fp-exceptions: {place} overflowed in {when}", hint)
