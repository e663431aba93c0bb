"""Trains on a host, with many updates in each call of a graph."""

from __future__ import annotations

import time
from functools import partial
from typing import Callable, Iterator, Sequence

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.cluster.group import ProcessGroup
from ipucli.core.errors import Finding
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.failures import explaining_failures
from ipucli.engine.backends.host.forward import Shortcuts, as_arrays, check_overflows, repeat
from ipucli.engine.backends.host.precision import UPDATES_PER_SAMPLE, GradientSurvey, Precision
from ipucli.engine.backends.host.update import HostUpdate
from ipucli.engine.backends.interface import AfterExecution, Execution
from ipucli.engine.compat import executor, optimiser_rounds, tf
from ipucli.engine.data.pipeline import training_input
from ipucli.engine.nn.keras_model import assign
from ipucli.engine.protocols import Batches, NamedTensors, Tensor
from ipucli.planning.plan import Plan, Training

# Long enough to hide the cost of a call, and short enough to show progress and to stop.
_SECONDS_PER_CALL = 0.25
_MOST_UPDATES_PER_CALL = 1024


class HostTrainer:
    def __init__(
        self, plan: Plan, training: Training, samples: Samples, device: str, precision: Precision,
        shortcuts: Shortcuts, group: ProcessGroup,
    ) -> None:  # fmt: skip
        self._plan, self._steps, self._samples = plan, training.steps, samples
        self._precision, self._group = precision, group
        self._input = partial(
            training_input, plan, training, dtype="float32", together=shortcuts.micro_batches
        )
        with tf.device(device):
            self._update = HostUpdate(plan, training, precision, shortcuts, group)
        self._loop = _GraphLoop(self._update, device, shortcuts)
        self._survey, self._rate_factor = GradientSurvey(plan), 1.0

    def load(self, state: State) -> None:
        update, slots = self._update, state.optimizer
        update.weights.load(state.weights)
        update.optimizer.load(state)
        assign({name: v for name, v in update.loss_scale.state.items() if name in slots}, slots)

    def use(self, samples: Samples) -> None:
        self._samples = samples
        self._survey = GradientSurvey(self._plan)

    def scale_rates(self, factor: float) -> None:
        self._rate_factor = factor

    def train(self, start: int, stop: int, after_execution: AfterExecution) -> None:
        plan = self._plan
        periods = self._steps.updates_per_execution, self._steps.updates_per_epoch
        with explaining_failures(plan, training=True):
            run_updates = self._loop.reading(iter(self._input(self._samples, start)), start)
        done, per_call = start, 1
        while done < stop:
            end = min(stop, done + per_call, *(done + p - done % p for p in periods))
            began = time.perf_counter()
            rates = tf.constant(self._update.rule.rate_rows(done, end, self._rate_factor))
            with explaining_failures(plan, training=True):
                results = as_arrays(run_updates(rates, tf.constant(done)))
            seconds = time.perf_counter() - began
            check_overflows(plan, self._precision, results, first_update=done + 1)
            if "exponents" in results:
                self._survey.add(results["exponents"], results["scale"])
            execution = Execution.of(end, results["measures"], seconds, self._update.extra_names)
            if not after_execution(execution._replace(starts_up=done == start)):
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


class _GraphLoop:
    """The graph of any number of updates. It is traced for the first batches that it reads."""

    def __init__(self, update: HostUpdate, device: str, shortcuts: Shortcuts) -> None:
        self._update, self._device, self._shortcuts = update, device, shortcuts
        self.traced: tuple[_OneAhead, Callable[..., NamedTensors]] | None = None

    def reading(self, batches: Batches, start: int) -> Callable[[Tensor, Tensor], NamedTensors]:
        """A function that runs one update for each row of rates, given the first one's number."""
        ahead, function = self.traced = self.traced or self._trace(batches, start)
        ahead.fill(batches)
        return partial(self._call, function, batches)

    def _trace(self, batches: Batches, start: int) -> tuple[_OneAhead, Callable[..., NamedTensors]]:
        with tf.device(self._device):
            ahead = _OneAhead(batches.element_spec)

        def updates(batches: Batches, rates: Tensor, first: Tensor) -> NamedTensors:
            def one(row: Tensor) -> NamedTensors:
                is_sampled = tf.equal((first + row - start) % UPDATES_PER_SAMPLE, 0)
                take = partial(ahead.take, batches)
                return self._update(take, tf.gather(rates, row), first + row, is_sampled)

            with tf.device(self._device):
                return repeat(one, tf.shape(rates)[0])

        specs = batches, tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int32)
        with executor(in_one_thread=self._shortcuts.in_one_thread):
            function = tf.function(updates, autograph=False).get_concrete_function(*specs)
        # For no updates, so that the first execution's time is not the graph optimiser's.
        self._call(function, batches, tf.zeros([0, 2]), tf.constant(start))
        return ahead, function

    def _call(self, function: Callable[..., NamedTensors], *inputs: object) -> NamedTensors:
        rounds, in_one_thread = self._shortcuts.optimiser_rounds, self._shortcuts.in_one_thread
        with optimiser_rounds(rounds), executor(in_one_thread=in_one_thread):
            return function(*inputs)


class _OneAhead:
    """Holds the next batch, so that a step does not begin by waiting for another thread."""

    def __init__(self, specs: Sequence[Tensor]) -> None:
        self._held = [tf.Variable(tf.zeros(x.shape, x.dtype), trainable=False) for x in specs]

    def fill(self, batches: Batches) -> None:
        for variable, value in zip(self._held, batches.get_next()):
            variable.assign(value, read_value=False)

    def take(self, batches: Batches) -> list[Tensor]:
        taken = [variable.read_value() for variable in self._held]
        self.fill(batches)
        return taken
