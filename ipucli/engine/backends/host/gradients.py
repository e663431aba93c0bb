"""The forward and backward pass of one cohort, and sums whose order is fixed."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Iterable, Mapping, NamedTuple, Sequence

from ipucli.engine import task
from ipucli.engine.backends.host.forward import ForwardPass, Shortcuts
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import FlatWeights
from ipucli.engine.compat import compiled, tf
from ipucli.engine.protocols import NamedTensors, Tensor
from ipucli.planning.plan import Plan


def add_up(parts: Iterable[Mapping[str, Tensor]]) -> NamedTensors:
    terms: dict[str, list[Tensor]] = {}
    for part in parts:
        for name, value in part.items():
            terms.setdefault(name, []).append(value)
    return {name: sum_in_order(values) for name, values in terms.items()}


class PassSettings(NamedTuple):
    """`values` are the trained weights. `draws` has a number for each image and random layer."""

    values: Tensor
    scale: Tensor
    is_sampled: Tensor
    draws: Tensor | None


class CohortGradients:
    """Gives the scaled `gradient`, the `measures`, any `statistics`, and any overflows.

    The first two are sums over the cohort's micro batches.
    """

    def __init__(
        self,
        plan: Plan,
        forward: ForwardPass,
        precision: Precision,
        weights: FlatWeights,
        shortcuts: Shortcuts,
    ) -> None:
        self._plan, self._forward, self._precision = plan, forward, precision
        self._weights, self._sizes = weights, shortcuts.lanes * shortcuts.pooled
        self._through_xla, self._compiled_pass = shortcuts.through_xla, compiled(self._pass)
        self._watch = shortcuts.watch

    def __call__(self, images: Tensor, targets: Tensor, given: PassSettings) -> NamedTensors:
        lanes = list(zip(tf.split(images, self._sizes), tf.split(targets, self._sizes)))
        if not self._through_xla or given.draws is not None:
            return self._pass(lanes, given)
        return add_up(self._compiled_pass([lane], given) for lane in lanes)

    def _pass(self, lanes: Sequence[tuple[Tensor, Tensor]], given: PassSettings) -> NamedTensors:
        plan, watch = self._plan, self._watch(self._precision, given.is_sampled)
        (values, scale, _, draws), frozen = given, self._weights.frozen_for_layers()
        weights = self._weights.named(values)
        images, targets = zip(*lanes)
        shares = [lane.shape[0] / plan.batch.micro for lane in targets]
        done = self._forward(images, {**frozen, **weights}, watch, training=True, draws=draws)
        pairs = list(zip(targets, done.logits))
        own = [tf.reduce_mean(task.objective(plan, *pair)) for pair in pairs]
        # Each term is seeded by itself, so that no lane waits for another's loss.
        seeds = [share * scale for share in (*shares, *[1] * len(done.losses))]
        gradients = gradients_in_order([*own, *done.losses], weights, seeds)
        measures = (task.measures(plan, done.losses, *pair) for pair in pairs)
        sums = {
            "gradient": self._weights.trained.join(gradients),
            "measures": sum_in_order([share * each for share, each in zip(shares, measures)]),
        }
        if done.statistics:
            sums["statistics"] = self._weights.moving.join(done.statistics)
        return {**sums, **watch.seen()}


def sum_in_order(terms: Sequence[Tensor]) -> Tensor:
    """Add two at a time, so that a seed gives the same weights however busy the machine is.

    TensorFlow's `add_n` begins with whichever term it may overwrite, and that depends on what
    other threads have finished.
    """
    return reduce(operator.add, terms)


def gradients_in_order(
    losses: Sequence[Tensor], weights: NamedTensors, seeds: Sequence[Tensor]
) -> NamedTensors:
    """The gradient of sum(seed x loss) by each weight. Call it while tracing."""
    found = tf.gradients(
        losses, [*weights.values()], seeds, unconnected_gradients="zero",
        aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE,
    )  # fmt: skip
    return dict(zip(weights, found))
