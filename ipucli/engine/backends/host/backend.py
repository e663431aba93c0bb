"""Runs many updates, or many micro batches of validation, in each call of a graph."""

from __future__ import annotations

import time
from functools import cached_property, partial
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.cluster.group import ProcessGroup
from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError, RunError
from ipucli.core.findings import Finding
from ipucli.datasets.samples import Samples
from ipucli.engine import inputs, losses
from ipucli.engine.backends.host.cores import use_cores, use_gpu
from ipucli.engine.backends.host.flat import Flat
from ipucli.engine.backends.host.gradients import Sums
from ipucli.engine.backends.host.lanes import lay_out, pooled_replicas
from ipucli.engine.backends.host.network import Network
from ipucli.engine.backends.host.precision import Precision, Watch
from ipucli.engine.backends.host.survey import UPDATES_PER_SAMPLE, Survey
from ipucli.engine.backends.host.update import HostUpdate
from ipucli.engine.backends.host.weights import Weights
from ipucli.engine.backends.interface import AfterExecution, Execution
from ipucli.engine.failures import explaining_failures
from ipucli.engine.keras_model import assign
from ipucli.engine.stack import Tensor, keep_sums_as_written, start_xla_quietly, tf
from ipucli.engine.update_rules import rate_rows
from ipucli.planning.plan import Plan

# Long enough to hide the cost of a call, and short enough to show progress and to stop.
_SECONDS_PER_CALL = 0.25
_MOST_UPDATES_PER_CALL = 1024
_VALIDATION_IMAGES_PER_CALL = 512


class HostBackend:
    compiles = False

    def __init__(self, plan: Plan, group: ProcessGroup) -> None:
        self._plan, self._group = plan, group
        on_gpu = use_gpu(plan.launch.instance) and plan.config.backend != "cpu"
        if plan.config.backend == "gpu" and not on_gpu:
            hint = "install 'tensorflow[and-cuda]' and the driver, or use --backend cpu"
            raise MachineError("backend is gpu, but TensorFlow finds no GPU", hint)
        self._on_cpu, self._device = not on_gpu, "/GPU:0" if on_gpu else "/CPU:0"
        self._wanted_lanes = 1 if on_gpu else use_cores()
        start_xla_quietly()
        keep_sums_as_written()
        self._precision = Precision(plan, native=on_gpu)
        self._survey, self._rate_factor = Survey(plan), 1.0
        self.description = f"{'gpu' if on_gpu else 'cpu'}, TensorFlow {tf.__version__}"
        if self._precision.half:
            self.description += ", its own fp16" if on_gpu else ", fp16 emulated"

    def prepare_training(self, images: Samples) -> None:
        plan, self._images = self._plan, images
        self._lanes = lay_out(plan, plan.batch, self._wanted_lanes, pooled_replicas(plan))
        with tf.device(self._device):
            network = Network(plan, plan.batch.micro, self._precision, on_cpu=self._on_cpu)
            self._update = HostUpdate(plan, network, self._precision, self._lanes, self._group)
        self._updates: Any = None

    def load(self, state: State) -> None:
        update, stored = self._update, state.optimizer
        update.weights.load(state.weights)
        update.optimizer.load(state)
        assign({name: v for name, v in update.loss_scale.state.items() if name in stored}, stored)

    def scale_rates(self, factor: float) -> None:
        self._rate_factor = factor

    def train(self, start: int, stop: int, after_execution: AfterExecution) -> None:
        plan, together = self._plan, self._lanes.micro_batches
        assert plan.training is not None
        steps = plan.training.steps
        batches = iter(inputs.training_input(plan, self._images, start, "float32", together))
        self._updates = self._updates or self._trace(batches, start)
        with explaining_failures(plan, training=True, on_ipu=False):
            self._ahead.fill(batches)
        done, per_call = start, 1
        while done < stop:
            periods = (steps.updates_per_execution, steps.updates_per_epoch)
            end = min(stop, done + per_call, *(done + p - done % p for p in periods))
            began = time.perf_counter()
            rates = tf.constant(rate_rows(plan, done, end, self._rate_factor))
            with explaining_failures(plan, training=True, on_ipu=False):
                results = _arrays(self._updates(batches, rates, tf.constant(done)))
            seconds = time.perf_counter() - began
            self._trap(results, lambda row, first=done + 1: f"update {first + row:,}")  # type: ignore[misc]
            if "exponents" in results:
                self._survey.add(results["exponents"], results["scale"])
            execution = Execution.of(end, results["measures"], seconds, self._update.extra_names)
            if not after_execution(execution):
                return
            fitting = int(_SECONDS_PER_CALL * (end - done) / seconds)
            per_call = self._group.agree(max(1, min(fitting, _MOST_UPDATES_PER_CALL)))
            done = end

    def state(self) -> State:
        update = self._update
        scaling = {name: np.asarray(v.numpy()) for name, v in update.loss_scale.state.items()}
        return State(update.weights.read(), {**update.optimizer.read(), **scaling})

    def findings(self) -> Iterator[Finding]:
        return self._survey.findings()

    def evaluate(
        self, images: Samples, weights: Mapping[str, Array], progress: Callable[[int], None]
    ) -> Array:
        assert self._plan.validation is not None
        batch = self._plan.validation.batch
        own, together, score = self._scorer
        own.load(weights)
        batches = iter(inputs.validation_input(self._plan, images, "float32", together))
        total = self._plan.validation.batches * batch.local_micro_batches // together
        per_call = max(1, _VALIDATION_IMAGES_PER_CALL // (batch.micro * together))
        scores = []
        for done in range(0, total, per_call):
            progress(done * together)
            with explaining_failures(self._plan, training=False, on_ipu=False):
                results = _arrays(score(batches, tf.constant(min(per_call, total - done))))
            self._trap(results, lambda _: "validation")
            scores += [*results["scores"]]
        return np.concatenate(scores)

    def _trace(self, batches: Any, start: int) -> Any:
        with tf.device(self._device):
            self._ahead = _OneAhead(batches.element_spec)

        def updates(batches: Any, rates: Tensor, first: Tensor) -> Sums:
            def one(row: Tensor) -> Sums:
                is_sampled = (first + row - start) % UPDATES_PER_SAMPLE == 0
                take = partial(self._ahead.take, batches)
                return self._update(take, tf.gather(rates, row), first + row, is_sampled)

            return self._repeat(one, tf.shape(rates)[0])

        specs = batches, tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int32)
        function = tf.function(updates, autograph=False).get_concrete_function(*specs)
        # For no updates, so that the first execution's time is not the graph optimiser's.
        function(batches, tf.zeros([0, 2]), tf.constant(start))
        return function

    @cached_property
    def _scorer(self) -> tuple[Weights, int, Any]:
        plan, precision = self._plan, self._precision
        assert plan.validation is not None
        lanes = lay_out(plan, plan.validation.batch, self._wanted_lanes)
        sizes = lanes.sizes * lanes.cohorts
        with tf.device(self._device):
            network = Network(plan, plan.validation.batch.micro, precision, on_cpu=self._on_cpu)
            weights = Weights(plan, precision, network.variables)

        def score(batches: Any, count: Tensor) -> Sums:
            named = weights.named(weights.for_layers())
            named.update(weights.moving.split(weights.statistics.read_value()))

            def one(_: Tensor) -> Sums:
                (images, labels), watch = batches.get_next(), Watch(precision)
                done = network(tf.split(images, sizes), named, watch, training=False)
                scores = losses.scores(labels, tf.concat(done.probabilities, 0))
                return {"scores": scores, **watch.seen()}

            return self._repeat(one, count)

        return weights, lanes.cohorts, tf.function(score, autograph=False)

    def _repeat(self, step: Callable[[Tensor], Sums], count: Tensor) -> Sums:
        """Stacks the results of so many steps, which travel as one vector."""
        layouts = []

        def body(index: Tensor, rows: Any) -> tuple[Tensor, Any]:
            results = step(index)
            layouts.append(Flat({name: tuple(x.shape) for name, x in results.items()}))
            return index + 1, rows.write(index, layouts[-1].join(results))

        with tf.device(self._device):
            first = (0, tf.TensorArray(tf.float32, size=count))
            _, rows = tf.while_loop(lambda i, _: i < count, body, first, parallel_iterations=1)
            return layouts[-1].split_rows(rows.stack())

    def _trap(self, results: Mapping[str, Array], when: Callable[[int], str]) -> None:
        rows, places = np.nonzero(results.get("overflows", [[]]))
        if len(rows):
            place = self._precision.places[places[0]]
            is_scaled = "gradient" in place and self._plan.config.loss_scaling
            hint = (
                "lower loss-scaling" if is_scaled else "lower the learning rate, or add a warm-up"
            )
            raise RunError(f"fp-exceptions: {place} overflowed in {when(int(rows[0]))}", hint)


class _OneAhead:
    """Holds the next batch, so that a step does not begin by waiting for another thread."""

    def __init__(self, specs: Any) -> None:
        self._held = [tf.Variable(tf.zeros(x.shape, x.dtype), trainable=False) for x in specs]

    def fill(self, batches: Any) -> None:
        for variable, value in zip(self._held, batches.get_next()):
            variable.assign(value, read_value=False)

    def take(self, batches: Any) -> list[Tensor]:
        taken = [variable.read_value() for variable in self._held]
        self.fill(batches)
        return taken


def _arrays(tensors: Sums) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
