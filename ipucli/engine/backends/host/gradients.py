"""The forward and backward pass of one cohort."""

from __future__ import annotations

from typing import Dict, Iterable, Mapping, Sequence

from ipucli.engine import losses
from ipucli.engine.backends.host.lanes import Lanes
from ipucli.engine.backends.host.network import Network
from ipucli.engine.backends.host.precision import Precision, Watch
from ipucli.engine.backends.host.weights import Weights
from ipucli.engine.stack import Tensor, compiled, tf
from ipucli.planning.plan import Plan

Sums = Dict[str, Tensor]


def add_up(parts: Iterable[Mapping[str, Tensor]]) -> Sums:
    terms: dict[str, list[Tensor]] = {}
    for part in parts:
        for name, value in part.items():
            terms.setdefault(name, []).append(value)
    return {name: tf.add_n(values) for name, values in terms.items()}


class Gradients:
    """Gives the scaled `gradient`, the `measures`, any `statistics`, and what a Watch saw.

    The first two are sums over the cohort's micro batches.
    """

    def __init__(
        self, plan: Plan, network: Network, precision: Precision, weights: Weights, lanes: Lanes
    ) -> None:
        self._plan, self._network, self._precision = plan, network, precision
        self._weights, self._sizes = weights, lanes.sizes * lanes.pooled
        self._compiled_pass = compiled(self._pass)

    def __call__(
        self, images: Tensor, labels: Tensor, values: Tensor, scale: Tensor, is_sampled: Tensor
    ) -> Sums:
        lanes = list(zip(tf.split(images, self._sizes), tf.split(labels, self._sizes)))
        if not self._network.is_for_xla:
            return self._pass(lanes, values, scale, is_sampled)
        return add_up(self._compiled_pass([lane], values, scale, is_sampled) for lane in lanes)

    def _pass(
        self,
        lanes: Sequence[tuple[Tensor, Tensor]],
        values: Tensor,
        scale: Tensor,
        is_sampled: Tensor,
    ) -> Sums:
        plan, watch, weights = self._plan, Watch(self._precision), self._weights.named(values)
        images, labels = zip(*lanes)
        shares = [lane.shape[0] / plan.batch.micro for lane in labels]
        with tf.GradientTape() as tape:
            tape.watch(weights)
            done = self._network(images, weights, watch, training=True)
            pairs = list(zip(labels, done.probabilities))
            own = [tf.reduce_mean(losses.objective(plan, *pair)) for pair in pairs]
        # Each term is seeded by itself, so that no lane waits for another's loss.
        seeds = [share * scale for share in (*shares, *[1] * len(done.losses))]
        gradients = tape.gradient([*own, *done.losses], weights, seeds, "zero")
        measures = (losses.measures(plan, done.losses, *pair) for pair in pairs)
        sums = {
            "gradient": self._weights.learned.join(gradients),
            "measures": tf.add_n([share * each for share, each in zip(shares, measures)]),
        }
        if done.statistics:
            sums["statistics"] = self._weights.moving.join(done.statistics)
        return {**sums, **watch.seen(is_sampled)}
