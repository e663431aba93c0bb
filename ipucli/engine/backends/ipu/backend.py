"""Trains through Keras `fit` and scores through `evaluate`, as the SDK demands."""

from __future__ import annotations

import os
import time
from functools import cached_property
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.cluster.group import ProcessGroup
from ipucli.core.arrays import Array
from ipucli.core.findings import Finding
from ipucli.datasets.samples import Samples
from ipucli.engine import inputs, losses
from ipucli.engine.backends.interface import AfterExecution, Execution
from ipucli.engine.backends.ipu.environment import executable_cache
from ipucli.engine.backends.ipu.optimizer import AutomaticLossScaling, IpuOptimizer, for_compiling
from ipucli.engine.backends.ipu.outfeed import Outfeed
from ipucli.engine.backends.ipu.sdk import ipu
from ipucli.engine.backends.ipu.setup import build_ipu_model, configure_device, open_strategy
from ipucli.engine.failures import explaining_failures
from ipucli.engine.keras_model import assign, named_weights
from ipucli.engine.stack import Tensor, keras
from ipucli.planning.plan import Plan
from ipucli.planning.sdk import sdk_settings

# A row of `losses.scores` that counts as wrong: label 0, predicted -1.
_UNSCORED = (0, -1, 0, 0, 5)


class IpuBackend:
    compiles = True

    def __init__(self, plan: Plan, group: ProcessGroup) -> None:
        self._plan, self._group, self._settings = plan, group, sdk_settings(plan)
        keras.mixed_precision.set_global_policy(self._settings.dtype_policy)
        self._dtype = keras.mixed_precision.global_policy().compute_dtype
        self._strategy = open_strategy(plan)
        # With synthetic data on the device there is no outfeed. When compiling alone there must
        # be one, or the program would not be the real run's, but nothing comes through it.
        self._has_outfeed = plan.config.synthetic_data != "ipu"
        self._has_results = self._has_outfeed and not plan.config.compile_only
        self.description = f"ipu, with the executable cache in {executable_cache(os.environ)}"

    def prepare_training(self, images: Samples) -> None:
        plan, phase, gradients = self._plan, self._settings.training, self._settings.gradients
        assert phase is not None
        assert gradients is not None
        self._images = images
        with explaining_failures(plan, training=True):
            configure_device(plan, phase)
        with self._strategy.scope():
            self._model = build_ipu_model(plan, phase, self._dtype)
            self._extra_names = losses.extra_names(
                plan, layers_have_losses=bool(self._model.losses)
            )
            self._optimizer = IpuOptimizer(plan, gradients)
            self._slots = self._optimizer.named_slots(self._model.trainable_variables)
            self._outfeed = Outfeed(self._measure)
            wrapped = for_compiling(self._optimizer, plan, self._settings)
            if isinstance(wrapped, AutomaticLossScaling):
                self._slots.update(wrapped.named_state())
            self._model.compile(
                optimizer=wrapped,
                loss=self._loss,
                metrics=[self._outfeed] if self._has_outfeed else [],
                steps_per_execution=phase.steps_per_execution,
            )

    def load(self, state: State) -> None:
        with self._strategy.scope():
            assign(named_weights(self._model), state.weights)
            assign(
                {n: slot for n, slot in self._slots.items() if n in state.optimizer},
                state.optimizer,
            )

    def scale_rates(self, factor: float) -> None:
        self._optimizer.rate_factor = factor

    def train(self, start: int, stop: int, after_execution: AfterExecution) -> None:
        plan, phase = self._plan, self._settings.training
        assert plan.training is not None
        assert phase is not None
        # The SDK shortens an execution that is longer than the whole call.
        updates = min(plan.training.steps.updates_per_execution, stop - start)
        done, began = start, 0.0

        def before() -> None:
            nonlocal began
            began = time.perf_counter()
            self._optimizer.load_rates(done, done + updates)

        def after() -> None:
            nonlocal done
            done += updates
            measures = self._metrics(updates)
            execution = Execution.of(done, measures, time.perf_counter() - began, self._extra_names)
            self._model.stop_training = not after_execution(execution)

        # Each `fit` makes a new infeed, so the data must begin at `start` by itself.
        data = inputs.training_input(plan, self._images, start, self._dtype)
        with explaining_failures(plan, training=True):
            configure_device(plan, phase)
            with self._strategy.scope():
                self._optimizer.iterations.assign(start)
                self._model.fit(
                    data,
                    epochs=1,
                    steps_per_epoch=(stop - start) * plan.batch.local_micro_batches,
                    callbacks=[_AroundExecutions(before, after)],
                    verbose=0,
                )

    def state(self) -> State:
        def read(variable: Any) -> Array:
            # This instance's own copy: under poprun, reading some variables is an all-reduce.
            return np.asarray(self._strategy.experimental_local_results(variable)[0].numpy())

        variables = named_weights(self._model)
        weights = {name: read(variables[name]) for name in self._plan.graph.weights}
        return State(weights, {name: read(slot) for name, slot in self._slots.items()})

    def findings(self) -> Iterator[Finding]:
        return iter(())  # The device does not count what underflows.

    def evaluate(
        self, images: Samples, weights: Mapping[str, Array], progress: Callable[[int], None]
    ) -> Array:
        phase = self._settings.validation
        assert phase is not None
        data = inputs.validation_input(self._plan, images, self._dtype)
        with explaining_failures(self._plan, training=False):
            configure_device(self._plan, phase)
            with self._strategy.scope():
                model, outfeed = self._scorer
                assign(named_weights(model), weights)
                model.evaluate(data, steps=phase.steps, verbose=0)
        rows = phase.steps * phase.micro_batch
        if self._has_results:
            return outfeed.take(rows, len(_UNSCORED))
        return np.tile(np.array(_UNSCORED, np.float32), (rows, 1))

    @cached_property
    def _scorer(self) -> tuple[Any, Outfeed]:
        """A model of its own, since a model remembers how many replicas it had."""
        phase = self._settings.validation
        assert phase is not None
        model, outfeed = build_ipu_model(self._plan, phase, self._dtype), Outfeed(losses.scores)
        # With nothing that depends on the output, the compiler would drop the whole model.
        metric = outfeed if self._has_outfeed else keras.metrics.SparseCategoricalAccuracy()
        model.compile(metrics=[metric], steps_per_execution=phase.steps_per_execution)
        return model, outfeed

    def _loss(self, labels: Tensor, probabilities: Tensor) -> Tensor:
        return losses.objective(self._plan, labels, probabilities)

    def _measure(self, labels: Tensor, probabilities: Tensor) -> Tensor:
        row = losses.measures(self._plan, self._model.losses, labels, probabilities)
        on_device = self._plan.config.accelerator_side_reduction
        return ipu.cross_replica_ops.cross_replica_sum(row) if on_device else row

    def _metrics(self, updates: int) -> Array:
        """Each update's measures, over all replicas of all instances."""
        batch, width = self._plan.batch, 2 + len(self._extra_names)
        if not self._has_results:
            return np.zeros((updates, width), np.float32)
        rows = self._outfeed.take(updates, batch.accumulation, batch.local_replicas, width)
        if self._plan.config.accelerator_side_reduction:
            totals = rows[:, :, 0].sum(axis=1)
        else:
            totals = self._group.sum(rows.sum(axis=(1, 2)))
        return np.asarray(totals / (batch.accumulation * batch.replicas))


class _AroundExecutions(keras.callbacks.Callback):  # type: ignore[misc]
    """On an IPU, Keras's "batch" callbacks fire once for each execution."""

    def __init__(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._before()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._after()
