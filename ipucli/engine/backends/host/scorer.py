"""Runs a trained model on a host: in TensorFlow, and over all the images of a split."""

from __future__ import annotations

import statistics
import time
from typing import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from ipucli.core.arrays import Array
from ipucli.datasets.samples import Samples
from ipucli.engine import task
from ipucli.engine.backends.failures import explaining_failures
from ipucli.engine.backends.host.forward import (
    ForwardPass,
    Shortcuts,
    as_arrays,
    check_overflows,
    repeat,
)
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import FlatWeights
from ipucli.engine.backends.interface import OnTimed, Pace
from ipucli.engine.data.pipeline import ValidationImages
from ipucli.engine.data.scaling import as_model_input
from ipucli.engine.inference import Forward, Output, output_layers
from ipucli.engine.protocols import NamedTensors, Tensor
from ipucli.planning.plan import Plan
from ipucli.planning.steps import Batch, Validation

# A call is short enough to show progress and to stop.
_IMAGES_PER_CALL, _FLOPS_PER_CALL = 512, 10**11
_LATENCY_TURNS = 3


class HostForward:
    """One call of its graph takes many micro batches in turn."""

    calls_at_once = 1

    def __init__(
        self, plan: Plan, batch: Batch, output: Output, device: str, precision: Precision,
        shortcuts: Shortcuts,
    ) -> None:  # fmt: skip
        self._plan, self._output, self._device = plan, output, device
        self._precision, self._shortcuts = precision, shortcuts
        self._sizes = shortcuts.lanes * shortcuts.cohorts
        self.runtime = "kernels" if shortcuts.has_kernels else "TensorFlow"
        most = min(_IMAGES_PER_CALL, _FLOPS_PER_CALL // (1 + plan.graph.flops))
        self.images_per_call = max(1, most // sum(self._sizes)) * sum(self._sizes)
        with tf.device(device):
            layers = output_layers(plan.graph, output)
            self._forward = ForwardPass(plan, batch.micro, precision, shortcuts.chains, layers)
            self._weights = FlatWeights(plan, precision, self._forward.keras_variables)
        self._traced: Callable[[Tensor], NamedTensors] | None = None

    def load(self, weights: Mapping[str, Array]) -> None:
        self._weights.load(weights)

    def __call__(self, pixels: Array) -> Array:
        images, size = len(pixels), sum(self._sizes)
        if images % size:  # With the last image, since zeros might overflow where it does not.
            pixels = pixels[np.minimum(np.arange(images + -images % size), images - 1)]
        turns = tf.constant(pixels.reshape(-1, size, *pixels.shape[1:]))
        spec = tf.TensorSpec([None, *turns.shape[1:]], turns.dtype)
        self._traced = self._traced or tf.function(self._turns, [spec], autograph=False)
        with explaining_failures(self._plan, training=False):
            results = as_arrays(self._traced(turns))
        check_overflows(self._plan, self._precision, results)
        return np.concatenate(results["outputs"])[:images]

    def _turns(self, pixels: Tensor) -> NamedTensors:
        plan, weights = self._plan, self._weights
        named = {**weights.frozen_for_layers(), **weights.named(weights.for_layers())}
        named.update(weights.moving.split(weights.statistics.read_value()))

        def one(turn: Tensor) -> NamedTensors:
            watch = self._shortcuts.watch(self._precision)

            def of_view(images: Tensor) -> list[Tensor]:
                lanes = [as_model_input(plan, x) for x in tf.split(images, self._sizes)]
                return [tf.concat(self._forward(lanes, named, watch, training=False).logits, 0)]

            (outputs,) = task.mean_over_views(plan, of_view, tf.gather(pixels, turn))
            if self._output is Output.PROBABILITIES:
                outputs = task.probabilities(plan.dataset.task, outputs)
            return {"outputs": tf.cast(outputs, tf.float32), **watch.seen()}

        with tf.device(self._device):
            return repeat(one, tf.shape(pixels)[0])


class HostScorer:
    """Takes this instance's share of some samples through a Forward."""

    def __init__(
        self, plan: Plan, validation: Validation, samples: Samples, forward: Forward
    ) -> None:
        self._plan, self._forward, self._micro = plan, forward, validation.batch.micro
        self._together = forward.images_per_call // validation.batch.micro
        with explaining_failures(plan, training=False):
            self._images = ValidationImages(plan, validation, samples, None)

    def outputs(
        self, weights: Mapping[str, Array], progress: Callable[[int], None], timed: OnTimed = None
    ) -> Iterator[tuple[Array, Array]]:
        """Each call's targets and outputs. Before each, `progress` gets the micro batches done."""
        self._forward.load(weights)
        ends, images = [], []
        with explaining_failures(self._plan, training=False):
            calls = self._images.for_one_validation().batch(self._together).prefetch(1)
            for number, call in enumerate(calls):
                progress(number * self._together)
                pixels, targets = (x.numpy().reshape(-1, *x.shape[2:]) for x in call)
                yield targets, self._forward(pixels)
                ends.append(time.perf_counter())
                images.append(len(pixels))
        if timed:  # The first call traces the model, so it does not count.
            steady = sum(images[1:]) / (ends[-1] - ends[0]) if ends[1:] else None
            rate = steady or len(pixels) / self._seconds(pixels)
            turns = (self._seconds(pixels[: self._micro]) for _ in range(_LATENCY_TURNS))
            timed(Pace(rate, statistics.median(turns)))

    def score(
        self, weights: Mapping[str, Array], progress: Callable[[int], None], timed: OnTimed = None
    ) -> dict[str, Array]:
        kind, calls = self._plan.dataset.task, self.outputs(weights, progress, timed)
        rows = [task.score_rows(kind, *map(tf.constant, call)).numpy() for call in calls]
        return task.named_columns(self._plan.dataset, np.concatenate(rows))

    def _seconds(self, pixels: Array) -> float:
        began = time.perf_counter()
        self._forward(pixels)
        return time.perf_counter() - began
