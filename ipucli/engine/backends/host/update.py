"""One weight update on a host: what the IPUs' replicas do at once, done a few at a time."""

from __future__ import annotations

from typing import Any, Callable

from ipucli.cluster.group import ProcessGroup
from ipucli.engine import losses
from ipucli.engine.backends.host.flat import Flat
from ipucli.engine.backends.host.gradients import Gradients, Sums, add_up
from ipucli.engine.backends.host.lanes import Lanes
from ipucli.engine.backends.host.loss_scale import LossScale
from ipucli.engine.backends.host.moving import MovingStatistics
from ipucli.engine.backends.host.network import Network
from ipucli.engine.backends.host.optimizer import FlatOptimizer
from ipucli.engine.backends.host.precision import HISTOGRAMS, Precision, Watch
from ipucli.engine.backends.host.weights import Weights
from ipucli.engine.failures import ALL_REDUCE
from ipucli.engine.stack import Tensor, tf
from ipucli.planning.plan import Plan


class HostUpdate:
    """Call it while tracing. The graph's size does not grow with accumulation or replicas."""

    def __init__(
        self, plan: Plan, network: Network, precision: Precision, lanes: Lanes, group: ProcessGroup
    ) -> None:
        self._plan, self._precision, self._lanes, self._group = plan, precision, lanes, group
        self.weights = Weights(plan, precision, network.variables)
        self.optimizer = FlatOptimizer(plan, precision, self.weights)
        self.loss_scale = LossScale(plan)
        self.extra_names = losses.extra_names(plan, layers_have_losses=network.has_losses)
        self._gradients = Gradients(plan, network, precision, self.weights, lanes)
        self._moving = MovingStatistics(plan, precision, self.weights, lanes.pooled)
        self._counts = self.loss_scale.is_automatic and precision.half_weights
        shapes = {
            "gradient": (self.weights.learned.size,),
            "statistics": self._moving.shape,
            "measures": (2 + len(self.extra_names),),
            "overflows": (len(precision.places),),
            "exponents": HISTOGRAMS if precision.emulated else (0,),
            "counts": (2 * self._counts,),
        }
        self._sums = Flat({name: shape for name, shape in shapes.items() if all(shape)})

    def __call__(
        self, take: Callable[[], Any], rates: Tensor, update: Tensor, is_sampled: Tensor
    ) -> Sums:
        """Returns the mean `measures`, the `scale`, and any `overflows` and `exponents`."""
        batch, precision, scale = self._plan.batch, self._precision, self.loss_scale.value()
        sums = self._accumulate(take, scale, is_sampled)
        if self._group.size > 1:  # One all-reduce for everything, since each costs a round trip.
            total = tf.numpy_function(
                self._group.sum, [self._sums.join(sums)], tf.float32, name=ALL_REDUCE
            )
            sums = self._sums.split(total)
        count, watch = batch.accumulation * batch.replicas, Watch(precision)
        gradient, divisor = sums.pop("gradient"), scale * count
        counted = sums.pop("counts", [0.0, 0.0])
        if precision.half_weights and count > 1:
            # The SDK keeps each replica's running mean, and sums those over the replicas.
            gradient, divisor = gradient / batch.accumulation, scale * batch.replicas
            if self._counts and not self.loss_scale.sees_micro_batches:
                counted = self.loss_scale.count(gradient / batch.replicas)
            gradient = self._held(gradient, watch)
        weights = self.optimizer.apply(gradient, divisor, rates, update)
        self._check(watch, "update", weights, half=precision.half_weights)
        if "statistics" in sums:
            self._moving.apply(sums.pop("statistics"), update)
        if self.loss_scale.is_automatic:
            self.loss_scale.follow(counted)
        return {
            **add_up([sums, watch.seen(is_sampled)]),
            "measures": sums["measures"] / count,
            "scale": scale,
        }

    def _accumulate(self, take: Callable[[], Any], scale: Tensor, is_sampled: Tensor) -> Sums:
        lanes, total = self._lanes, self._plan.batch.local_micro_batches
        values = self.weights.for_layers()

        def add_step(first: Tensor, sums: Sums) -> tuple[Tensor, Sums]:
            cohorts = zip(*(tf.split(x, lanes.cohorts) for x in take()))
            parts = [
                self._cohort(
                    first + number * lanes.pooled, images, labels, values, scale, is_sampled
                )
                for number, (images, labels) in enumerate(cohorts)
            ]
            return first + lanes.micro_batches, add_up([sums, *parts])

        if total == lanes.micro_batches:
            return add_step(tf.constant(0), {})[1]
        zeros = {name: tf.zeros(shape) for name, shape in self._sums.shapes.items()}
        _, sums = tf.while_loop(
            lambda first, _: first < total, add_step, (0, zeros), parallel_iterations=1
        )
        return dict(sums)

    def _cohort(
        self, index: Tensor, images: Tensor, labels: Tensor, values: Tensor, scale: Tensor,
        is_sampled: Tensor,
    ) -> Sums:  # fmt: skip
        """`index` is the number of its first micro batch among this process's."""
        batch, watch = self._plan.batch, Watch(self._precision)
        step, local_replica = index // batch.local_replicas, index % batch.local_replicas
        replica = self._plan.launch.instance * batch.local_replicas + local_replica
        keras_state = self.weights.keras_state.values() if batch.replicas > 1 else []
        before = [variable.read_value() for variable in keras_state]
        sums = dict(self._gradients(images, labels, values, scale, is_sampled))
        # Each replica of an IPU has its own copy of what layers assign to, such as the moving
        # statistics of Keras's batch norm, and only the first one's is ever read.
        for variable, old in zip(keras_state, before):
            variable.assign(tf.where(replica == 0, variable, old))
        if "statistics" in sums:
            sums["statistics"] = self._moving.term(sums["statistics"], replica, step)
        if self._counts:
            sums["counts"] = self.loss_scale.count(sums["gradient"])
        sums["gradient"] = self._held(sums["gradient"], watch)
        return add_up([sums, watch.seen(is_sampled)])

    def _held(self, gradient: Tensor, watch: Watch) -> Tensor:
        self._check(watch, "gradient", gradient, half=True)
        watch.gradients.append(gradient)
        return self._precision.rounded(gradient)

    def _check(self, watch: Watch, what: str, vector: Tensor, *, half: bool) -> None:
        if self._precision.traps:
            parts = self.weights.learned.split(vector).items()
            watch.check({f"the {what} of {name}": part for name, part in parts}, half=half)
