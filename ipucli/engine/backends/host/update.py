"""One weight update on a host: what the IPUs' replicas do at once, done a few at a time."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Callable, Iterable, Mapping, NamedTuple, Sequence

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.engine import task
from ipucli.engine.backends.failures import ALL_REDUCE
from ipucli.engine.backends.host.forward import ForwardPass, Shortcuts
from ipucli.engine.backends.host.optimizer import HostOptimizer
from ipucli.engine.backends.host.precision import HISTOGRAMS, LossScale, OverflowWatch, Precision
from ipucli.engine.backends.host.vectors import FlatVector
from ipucli.engine.backends.host.weights import FlatWeights
from ipucli.engine.compat import compiled, compiled_once, tf
from ipucli.engine.nn.own_layers import pool
from ipucli.engine.nn.update_rules import UpdateRule
from ipucli.engine.protocols import NamedTensors, Tensor
from ipucli.planning.plan import Plan, Training


class HostUpdate:
    """Call it while tracing. The graph's size does not grow with accumulation or replicas."""

    def __init__(
        self,
        plan: Plan,
        training: Training,
        precision: Precision,
        shortcuts: Shortcuts,
        group: ProcessGroup,
    ) -> None:
        self._plan, self._precision = plan, precision
        self._shortcuts, self._group = shortcuts, group
        forward = ForwardPass(plan, plan.batch.micro, precision, shortcuts.chains)
        self.rule = UpdateRule(plan, training)
        self.weights = FlatWeights(plan, precision, forward.keras_variables)
        self.optimizer = HostOptimizer(
            self.rule, precision, self.weights.trained, self.weights.values
        )
        self.loss_scale = LossScale(plan, training)
        self.extra_names = task.extra_names(plan, layers_have_losses=forward.has_losses)
        self._gradients = CohortGradients(plan, forward, precision, self.weights, shortcuts)
        self._moving = MovingStatistics(plan, precision, self.weights, shortcuts.pooled)
        self._counts = self.loss_scale.is_automatic and precision.half_weights
        shapes = {
            **{piece: (flat.size,) for piece, flat in self.weights.trained.vectors.items()},
            "statistics": self._moving.shape,
            "measures": (2 + len(self.extra_names),),
            "overflows": (len(precision.places),),
            "exponents": HISTOGRAMS if precision.emulated else (0,),
            "counts": (2 * self._counts,),
        }
        self._sums = FlatVector({name: shape for name, shape in shapes.items() if all(shape)})

    def __call__(
        self,
        take: Callable[[], Sequence[Tensor]],
        rates: Tensor,
        update: Tensor,
        is_sampled: Tensor,
    ) -> NamedTensors:
        """Returns the mean `measures`, the `scale`, and any `overflows` and `exponents`."""
        if not self._shortcuts.whole_update:
            return self._update(take, rates, update, is_sampled)
        whole: Callable[..., NamedTensors] = compiled(
            lambda batch, *rest: self._update(lambda: batch, *rest)
        )
        return whole(take(), rates, update, is_sampled)

    def _update(
        self,
        take: Callable[[], Sequence[Tensor]],
        rates: Tensor,
        update: Tensor,
        is_sampled: Tensor,
    ) -> NamedTensors:
        batch, precision, scale = self._plan.batch, self._precision, self.loss_scale.value()
        sums = self._accumulate(take, self._this_pass(scale, is_sampled, update))
        if self._group.size > 1:  # One all-reduce for everything, since each costs a round trip.
            total = tf.numpy_function(
                self._group.sum, [self._sums.join(sums)], tf.float32, name=ALL_REDUCE
            )
            sums = self._sums.split(total)
        count, watch = batch.accumulation * batch.replicas, OverflowWatch(precision, is_sampled)
        gradient, divisor = self._take_gradient(sums), scale * count
        counted = sums.pop("counts", tf.zeros([2]))
        if precision.half_weights and count > 1:
            # The SDK keeps each replica's running mean, and sums those over the replicas.
            gradient = {piece: x / batch.accumulation for piece, x in gradient.items()}
            divisor = scale * batch.replicas
            if self._counts and not self.loss_scale.sees_micro_batches:
                counted = self.loss_scale.count(x / batch.replicas for x in gradient.values())
            gradient = self._rounded_gradient(gradient, watch)
        weights = self.optimizer.apply(gradient, divisor, rates, update)
        self._check(watch, "update", weights, half=precision.half_weights)
        if "statistics" in sums:
            self._moving.apply(sums.pop("statistics"), update)
        if self.loss_scale.is_automatic:
            self.loss_scale.follow(counted)
        return {
            **add_up([sums, watch.seen()]),
            "measures": sums["measures"] / count,
            "scale": scale,
        }

    def _this_pass(self, scale: Tensor, is_sampled: Tensor, update: Tensor) -> PassSettings:
        plan, layers = self._plan, sum(x.operation.is_random for x in self._plan.graph.layers)
        seed = tf.stack([tf.constant(plan.seed, tf.int64), -1 - tf.cast(update, tf.int64)])
        draws = tf.random.stateless_uniform([plan.batch.size, layers], seed) if layers else None
        return PassSettings(self.weights.for_layers(), scale, is_sampled, draws)

    def _accumulate(
        self, take: Callable[[], Sequence[Tensor]], given: PassSettings
    ) -> NamedTensors:
        """Add up the gradients and measures of all this process's micro batches."""
        shortcuts, total = self._shortcuts, self._plan.batch.local_micro_batches

        def add_turn(first: Tensor, sums: NamedTensors) -> tuple[Tensor, NamedTensors]:
            cohorts = zip(*(tf.split(x, shortcuts.cohorts) for x in take()))
            parts = [
                self._cohort(first + number * shortcuts.pooled, images, targets, given)
                for number, (images, targets) in enumerate(cohorts)
            ]
            return first + shortcuts.micro_batches, add_up([sums, *parts])

        if total == shortcuts.micro_batches:
            return add_turn(tf.constant(0), {})[1]
        zeros = {name: tf.zeros(shape) for name, shape in self._sums.shapes.items()}
        _, sums = tf.while_loop(
            lambda first, _: first < total, add_turn, (0, zeros), parallel_iterations=1
        )
        return dict(sums)

    def _cohort(
        self, index: Tensor, images: Tensor, targets: Tensor, given: PassSettings
    ) -> NamedTensors:
        """`index` is the number of its first micro batch among this process's."""
        batch, watch = self._plan.batch, OverflowWatch(self._precision, given.is_sampled)
        turn, local_replica = index // batch.local_replicas, index % batch.local_replicas
        replica = self._plan.launch.instance * batch.local_replicas + local_replica
        keras_state = self.weights.keras_state.values() if batch.replicas > 1 else []
        before = [variable.read_value() for variable in keras_state]
        if given.draws is not None:
            position = (turn * batch.replicas + replica) * batch.micro
            given = given._replace(
                draws=tf.gather(given.draws, position + tf.range(images.shape[0]))
            )
        sums = dict(self._gradients(images, targets, given))
        # Each replica of an IPU has its own copy of what layers assign to, such as the moving
        # statistics of Keras's batch norm, and only the first one's is ever read.
        for variable, old in zip(keras_state, before):
            variable.assign(tf.where(tf.equal(replica, 0), variable, old))
        if "statistics" in sums:
            sums["statistics"] = self._moving.term(sums["statistics"], replica, turn)
        gradient = self._take_gradient(sums)
        if self._counts:
            sums["counts"] = self.loss_scale.count(gradient.values())
        return add_up([sums, self._rounded_gradient(gradient, watch), watch.seen()])

    def _take_gradient(self, sums: NamedTensors) -> NamedTensors:
        return {piece: sums.pop(piece) for piece in self.weights.trained.vectors}

    def _rounded_gradient(self, gradient: NamedTensors, watch: OverflowWatch) -> NamedTensors:
        self._check(watch, "gradient", gradient, half=True)
        watch.gradients += gradient.values()
        return {piece: self._precision.rounded(x) for piece, x in gradient.items()}

    def _check(self, watch: OverflowWatch, what: str, pieces: NamedTensors, *, half: bool) -> None:
        if self._precision.traps:
            parts = self.weights.trained.split(pieces).items()
            watch.check({f"the {what} of {name}": part for name, part in parts}, half=half)


class MovingStatistics:
    """Each cohort gives a `term` of this `shape`, and `apply` takes their sum.

    With `custom_batch_norm` there is a row for each group of `pooled` replicas, which holds the
    mean over its micro batches. Keras's layer mixes in each of the first replica's as it comes,
    and that is a sum in which earlier ones weigh less.
    """

    def __init__(self, plan: Plan, precision: Precision, weights: FlatWeights, pooled: int) -> None:
        self._batch, self._weights, self._pooled = plan.batch, weights, pooled
        self._kept = compiled_once(precision.updated)
        layers = plan.graph.moving_moments  # One option chooses them all, so they move alike.
        self._by_optimizer = all(layer.operation.by_optimizer for layer in layers)
        self._momentum = layers[0].operation.momentum if layers else 0.0
        self._elements = np.repeat(
            [plan.batch.micro * pooled * layer.values_per_image for layer in layers],
            [layer.channels for layer in layers],
        )
        self.shape = (
            plan.batch.replicas // pooled if self._by_optimizer else 1,
            weights.moving.size,
        )

    def term(self, statistics: Tensor, replica: Tensor, turn: Tensor) -> Tensor:
        turns, momentum = self._batch.accumulation, self._momentum
        weight: Tensor | float = 1 / turns
        if not self._by_optimizer:
            weight = (1 - momentum) * momentum ** tf.cast(turns - 1 - turn, tf.float32)
        row = tf.one_hot(replica // self._pooled, self.shape[0]) * weight
        return row[:, None] * statistics

    def apply(self, total: Tensor, update: Tensor) -> None:
        moving, momentum = self._weights.statistics, self._momentum
        if not self._by_optimizer:
            new = momentum**self._batch.accumulation * moving + total[0]
            moving.assign(self._kept(new, update, -1))
            return
        means, variances = tf.split(total, 2, axis=1)
        pooled = pool(
            means, variances, self._elements, self.shape[0], lambda x: tf.reduce_mean(x, 0)
        )
        moving.assign(momentum * moving + (1 - momentum) * tf.concat(pooled, 0))


def add_up(parts: Iterable[Mapping[str, Tensor]]) -> NamedTensors:
    terms: dict[str, list[Tensor]] = {}
    for part in parts:
        for name, value in part.items():
            terms.setdefault(name, []).append(value)
    return {name: sum_in_order(values) for name, values in terms.items()}


class PassSettings(NamedTuple):
    """`values` are the trained weights. `draws` has a number for each image and random layer."""

    values: NamedTensors
    scale: Tensor
    is_sampled: Tensor
    draws: Tensor | None


class CohortGradients:
    """Gives the scaled gradient's pieces, the `measures`, any `statistics`, and any overflows.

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
        self._through_xla, self._compiled_pass = shortcuts.through_xla, compiled_once(self._pass)
        self._watch = shortcuts.watch

    def __call__(self, images: Tensor, targets: Tensor, given: PassSettings) -> NamedTensors:
        lanes = list(zip(tf.split(images, self._sizes), tf.split(targets, self._sizes)))
        if not self._through_xla or (given.draws is not None and len(lanes) > 1):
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
            **self._weights.trained.join(gradients),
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
