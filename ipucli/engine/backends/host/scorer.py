"""Scores on a host, with many micro batches in each call of a graph."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.failures import explaining_failures
from ipucli.engine.backends.host.forward import ForwardPass, Shortcuts
from ipucli.engine.backends.host.loops import as_arrays, check_overflows, repeat
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import FlatWeights
from ipucli.engine.compat import tf
from ipucli.engine.data.validation_images import ValidationImages
from ipucli.engine.protocols import Batches, NamedTensors, Tensor
from ipucli.planning.batch import Validation
from ipucli.planning.plan import Plan

# A call is short enough to show progress and to stop.
_IMAGES_PER_CALL, _FLOPS_PER_CALL = 512, 10**11


class HostScorer:
    """`measure` turns targets and the model's outputs into a row for each image."""

    def __init__(
        self, plan: Plan, validation: Validation, samples: Samples, device: str,
        precision: Precision, shortcuts: Shortcuts,
        measure: Callable[[Tensor, Tensor], Tensor],
    ) -> None:  # fmt: skip
        self._plan, self._validation, self._device = plan, validation, device
        self._precision, self._shortcuts, self._measure = precision, shortcuts, measure
        with explaining_failures(plan, training=False):
            self._images = ValidationImages(plan, validation, samples, "float32", shortcuts.cohorts)
        with tf.device(device):
            self._forward = ForwardPass(plan, validation.batch.micro, precision, shortcuts.chains)
            self._weights = FlatWeights(plan, precision, self._forward.keras_variables)
        self._score_steps = tf.function(self._steps, autograph=False)

    def score(self, weights: Mapping[str, Array], progress: Callable[[int], None]) -> Array:
        batch, together = self._validation.batch, self._shortcuts.cohorts
        self._weights.load(weights)
        total = self._validation.batches * batch.local_micro_batches // together
        flops = 1 + self._plan.graph.flops
        per_call = max(
            1, min(_IMAGES_PER_CALL, _FLOPS_PER_CALL // flops) // (batch.micro * together)
        )
        with explaining_failures(self._plan, training=False):
            batches, scores = iter(self._images.for_one_validation()), []
        for done in range(0, total, per_call):
            progress(done * together)
            count = tf.constant(min(per_call, total - done))
            with explaining_failures(self._plan, training=False):
                results = as_arrays(self._score_steps(batches, count))
            check_overflows(self._plan, self._precision, results)
            scores += [*results["scores"]]
        return np.concatenate(scores)

    def _steps(self, batches: Batches, count: Tensor) -> NamedTensors:
        weights, sizes = self._weights, self._shortcuts.lanes * self._shortcuts.cohorts
        named = {**weights.frozen_for_layers(), **weights.named(weights.for_layers())}
        named.update(weights.moving.split(weights.statistics.read_value()))

        def one(_: Tensor) -> NamedTensors:
            (images, targets), watch = batches.get_next(), self._shortcuts.watch(self._precision)
            done = self._forward(tf.split(images, sizes), named, watch, training=False)
            scores = self._measure(targets, tf.concat(done.logits, 0))
            return {"scores": scores, **watch.seen()}

        with tf.device(self._device):
            return repeat(one, count)
