"""One weight update on a host: what the IPUs' replicas do side by side, done in turn."""

from __future__ import annotations

from typing import Any

from ipucli.cluster.group import Group
from ipucli.engine import losses
from ipucli.engine.keras_model import weight_name
from ipucli.engine.optimizer import Optimizer
from ipucli.engine.stack import Tensor, tf
from ipucli.engine.statistics import pool_over_replicas, statistic_names
from ipucli.planning.plan import Plan


class HostUpdate:
    """Call it while tracing. The graph's size does not grow with accumulation or replicas."""

    def __init__(self, plan: Plan, model: Any, optimizer: Optimizer, group: Group) -> None:
        self._plan, self._model, self._optimizer, self._group = plan, model, optimizer, group
        self._variables = {weight_name(v): v for v in model.trainable_variables}
        self._statistics, self.extra_names = statistic_names(plan), losses.extra_names(plan, model)

    def __call__(self, micro_batches: Any) -> Tensor:
        """Returns the update's mean loss, accuracy and extras."""
        batch = self._plan.batch
        sums = self._over_instances(self._accumulate(micro_batches))
        by_replica = {
            name: sums.pop(name) / batch.accumulation for name in sorted(self._statistics)
        }
        count = batch.accumulation * batch.replicas
        means = {name: total / count if count > 1 else total for name, total in sums.items()}
        means.update(pool_over_replicas(self._plan, by_replica, lambda x: tf.reduce_mean(x, 0)))
        self._optimizer.apply_gradients(
            [(means[name], variable) for name, variable in self._variables.items()],
            experimental_aggregate_gradients=False,
        )
        return means["metrics"]

    def _accumulate(self, micro_batches: Any) -> dict[str, Tensor]:
        batch = self._plan.batch
        first_replica = self._plan.launch.instance * batch.local_replicas
        if batch.local_micro_batches == 1:
            return self._micro_batch(micro_batches, tf.constant(first_replica))

        def add_one(index: Tensor, sums: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
            more = self._micro_batch(micro_batches, first_replica + index % batch.local_replicas)
            return index + 1, {name: sums[name] + more[name] for name in sums}

        zeros = {"metrics": tf.zeros([2 + len(self.extra_names)])}
        for name, variable in self._variables.items():
            rows = [batch.replicas] if name in self._statistics else []
            zeros[name] = tf.zeros([*rows, *variable.shape])
        _, sums = tf.while_loop(
            lambda index, _: index < batch.local_micro_batches,
            add_one,
            (0, zeros),
            parallel_iterations=1,
        )
        return dict(sums)

    def _micro_batch(self, micro_batches: Any, replica: Tensor) -> dict[str, Tensor]:
        """Gradients and metrics. Statistics have a row for each replica, zero but for its own."""
        replicas = self._plan.batch.replicas
        images, labels = micro_batches.get_next()
        own_state = self._model.non_trainable_variables if replicas > 1 else []
        before = [variable.read_value() for variable in own_state]
        with tf.GradientTape() as tape:
            probabilities = self._model(images, training=True)
            objective = tf.reduce_mean(losses.objective(self._plan, labels, probabilities))
            loss = sum(self._model.losses, objective)
        # Each replica of an IPU has its own copy of what layers assign to, such as the moving
        # statistics of Keras's batch norm, and only the first one's is ever read.
        for variable, old in zip(own_state, before):
            variable.assign(tf.where(replica == 0, variable, old))
        results = dict(tape.gradient(loss, self._variables))
        for name in sorted(self._statistics):
            results[name] = tf.one_hot(replica, replicas)[:, None] * results[name]
        return {
            **results,
            "metrics": losses.measures(self._plan, self._model, labels, probabilities),
        }

    def _over_instances(self, sums: dict[str, Tensor]) -> dict[str, Tensor]:
        """One all-reduce for everything, since each costs a round trip."""
        if self._group.size == 1:
            return sums
        names = sorted(sums)
        flat = tf.concat([tf.reshape(sums[name], [-1]) for name in names], 0)
        total = tf.numpy_function(self._group.sum, [flat], tf.float32)
        parts = tf.split(total, [sums[name].shape.num_elements() for name in names])
        return {name: tf.reshape(part, sums[name].shape) for name, part in zip(names, parts)}
