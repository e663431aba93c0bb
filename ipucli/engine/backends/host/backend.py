"""The host back end: a CPU or a GPU, in a graph loop of its own."""

from __future__ import annotations

import time
from functools import cached_property
from typing import Any, Callable, Mapping

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.cluster.group import Group
from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError
from ipucli.datasets.loading import Samples
from ipucli.engine import inputs, losses
from ipucli.engine.backends.host_update import HostUpdate
from ipucli.engine.backends.interface import AfterExecution, Execution
from ipucli.engine.failures import explaining_failures
from ipucli.engine.keras_model import assign, build_model, named_weights
from ipucli.engine.optimizer import Optimizer
from ipucli.engine.stack import Tensor, tf
from ipucli.planning.plan import Plan

_DTYPE = "float32"
# Long enough to hide the cost of a call, and short enough to show progress and to stop.
_SECONDS_PER_CALL = 0.25
_MOST_UPDATES_PER_CALL = 1024
_VALIDATION_IMAGES_PER_CALL = 512


class HostBackend:
    compiles = False

    def __init__(self, plan: Plan, group: Group) -> None:
        self._plan, self._group = plan, group
        on_gpu = plan.config.backend != "cpu" and bool(tf.config.list_physical_devices("GPU"))
        if plan.config.backend == "gpu" and not on_gpu:
            hint = "install 'tensorflow[and-cuda]' and the driver, or use --backend cpu"
            raise MachineError("backend is gpu, but TensorFlow finds no GPU", hint)
        self._device = "/GPU:0" if on_gpu else "/CPU:0"
        self.description = f"{'gpu' if on_gpu else 'cpu'}, TensorFlow {tf.__version__}"

    def prepare_training(self, images: Samples) -> None:
        self._images = images
        with tf.device(self._device):
            model = build_model(self._plan, self._plan.batch.micro, _DTYPE)
            self._optimizer = Optimizer(self._plan, _MOST_UPDATES_PER_CALL)
            self._slots = self._optimizer.named_slots(model.trainable_variables)
        self._weights = named_weights(model)
        update = HostUpdate(self._plan, model, self._optimizer, self._group)
        self._updates, self._extra_names = self._repeated(update), update.extra_names

    def load(self, state: State) -> None:
        assign(self._weights, state.weights)
        assign(
            {n: slot for n, slot in self._slots.items() if n in state.optimizer}, state.optimizer
        )

    def scale_rates(self, factor: float) -> None:
        self._optimizer.rate_factor = factor

    def train(self, start: int, stop: int, after_execution: AfterExecution) -> None:
        assert self._plan.training is not None
        steps = self._plan.training.steps
        micro_batches = iter(inputs.training_input(self._plan, self._images, start, _DTYPE))
        self._optimizer.iterations.assign(start)
        # Traced here, so that the first execution's time is not the tracing's.
        updates = self._updates.get_concrete_function(micro_batches, tf.constant(0))
        updates(micro_batches, tf.constant(0))
        done, per_call = start, 1
        while done < stop:
            periods = (steps.updates_per_execution, steps.updates_per_epoch)
            end = min(stop, done + per_call, *(done + p - done % p for p in periods))
            began = time.perf_counter()
            self._optimizer.load_rates(done, end)
            with explaining_failures(self._plan, training=True, on_ipu=False):
                metrics = updates(micro_batches, tf.constant(end - done)).numpy()
            seconds = time.perf_counter() - began
            if not after_execution(Execution.of(end, metrics, seconds, self._extra_names)):
                return
            fitting = int(_SECONDS_PER_CALL * (end - done) / seconds)
            per_call = self._group.agree(max(1, min(fitting, _MOST_UPDATES_PER_CALL)))
            done = end

    def state(self) -> State:
        weights = {name: self._weights[name].numpy() for name in self._plan.graph.weights}
        return State(weights, {name: slot.numpy() for name, slot in self._slots.items()})

    def evaluate(
        self, images: Samples, weights: Mapping[str, Array], progress: Callable[[int], None]
    ) -> Array:
        assert self._plan.validation is not None
        batch = self._plan.validation.batch
        variables, score = self._scorer
        assign(variables, weights)
        micro_batches = iter(inputs.validation_input(self._plan, images, _DTYPE))
        total = self._plan.validation.batches * batch.local_micro_batches
        per_call = max(1, _VALIDATION_IMAGES_PER_CALL // batch.micro)
        results = []
        for done in range(0, total, per_call):
            progress(done)
            with explaining_failures(self._plan, training=False, on_ipu=False):
                count = tf.constant(min(per_call, total - done))
                results.append(score(micro_batches, count).numpy())
        return np.concatenate([rows for call in results for rows in call])

    @cached_property
    def _scorer(self) -> tuple[dict[str, Any], Any]:
        assert self._plan.validation is not None
        with tf.device(self._device):
            model = build_model(self._plan, self._plan.validation.batch.micro, _DTYPE)

        def score(micro_batches: Any) -> Tensor:
            images, labels = micro_batches.get_next()
            return losses.scores(labels, model(images, training=False))

        return named_weights(model), self._repeated(score)

    def _repeated(self, step: Callable[[Any], Tensor]) -> Any:
        """A graph function of (iterator, count) that stacks the results of so many steps."""

        def repeat(micro_batches: Any, count: Tensor) -> Tensor:
            with tf.device(self._device):
                _, results = tf.while_loop(
                    lambda index, _: index < count,
                    lambda index, results: (index + 1, results.write(index, step(micro_batches))),
                    (0, tf.TensorArray(tf.float32, size=count)),
                    parallel_iterations=1,
                )
                return results.stack()

        return tf.function(repeat, autograph=False)
