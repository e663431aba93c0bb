"""The loss scale on a host, and what fp16 did to the gradients under it."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.findings import Finding, Severity
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan, Training

# The SDK's histogram_bin_edge, ratio_threshold and max_loss_scaling_factor, which it never takes.
EDGE, _MOST_SHARE_BEYOND, _TOO_LARGE = 8192.0, 1e-5, 32768.0
# One more than its update_frequency, since it counts from 0.
_CALLS_PER_PERIOD = 9
UPDATES_PER_SAMPLE = 32
_HARMLESS_PERCENT = 1
_BIAS = 127
# Below 2^-25 a value rounds to 0, and from 2^16 on it is out of range.
_FIRST_KEPT, _FIRST_SATURATED = _BIAS - 25, _BIAS + 16


class LossScale:
    """`state` has the IPU back end's names, so that a run can move between the two."""

    def __init__(self, plan: Plan, training: Training) -> None:
        self.is_automatic, self._static = plan.config.auto_loss_scaling, training.loss_scale
        # The SDK sees each micro batch's gradient, but in a pipeline only each update's.
        self.sees_micro_batches = len(plan.stages) == 1
        self._calls_per_update = plan.batch.accumulation if self.sees_micro_batches else 1
        first = {"scale": 1.0, "last": 1.0, "calls": 0, "counts": [0.0, 0.0]}
        self.state = {
            f"loss_scaling/{name}": tf.Variable(value, trainable=False)
            for name, value in (first.items() if self.is_automatic else ())
        }

    def value(self) -> Tensor:
        if self.is_automatic:
            return self.state["loss_scaling/scale"].read_value()
        return tf.constant(self._static, tf.float32)

    def count(self, gradient: Tensor) -> Tensor:
        """How many scaled fp16 values are below the edge, and how many beyond it."""
        beyond = tf.reduce_sum(tf.cast(tf.abs(gradient) >= EDGE, tf.float32))
        return tf.stack([gradient.shape[0] - beyond, beyond])

    def follow(self, counted: Tensor) -> None:
        """After an update. Its micro batches ran side by side, so they all had one scale."""
        scale, last, calls, counts = self.state.values()
        old, seen, made = scale.read_value(), counts + counted, calls + self._calls_per_update
        is_due = made >= _CALLS_PER_PERIOD
        new = tf.where(seen[1] > _MOST_SHARE_BEYOND * tf.reduce_sum(seen), old / 2, old * 2)
        scale.assign(tf.where(is_due & (new >= 1) & (new < _TOO_LARGE), new, old))
        last.assign(old)
        calls.assign(made % _CALLS_PER_PERIOD)
        counts.assign(tf.where(is_due, 0.0, seen))


class GradientSurvey:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._nonzero = self._underflowed = self._saturated = self._largest = 0.0
        self._scale, self._outputs_saturated = 1.0, False

    def add(self, histograms: Array, scales: Array) -> None:
        """Each update's counts, all 0 unless it was sampled, and its loss scale."""
        exponents, of_outputs = histograms[:, 0], histograms[:, 1]
        self._outputs_saturated |= bool(of_outputs[:, _FIRST_SATURATED:].any())
        self._scale = float(scales[-1])
        totals = exponents.sum(axis=0, dtype=np.float64)
        self._nonzero += totals[1:].sum()
        self._underflowed += totals[1:_FIRST_KEPT].sum()
        self._saturated += totals[_FIRST_SATURATED:].sum()
        updates, seen = np.nonzero(exponents[:, 1:])
        bounds = 2.0 ** (seen + 2 - _BIAS) / scales[updates]
        self._largest = float(bounds.max(initial=self._largest))

    def findings(self) -> Iterator[Finding]:
        """The scale that suits keeps the largest gradient below automatic scaling's edge."""
        if self._outputs_saturated:
            message = "some layers' outputs passed fp16's 65504, and stopped there"
            fix = "set fp-exceptions: true, which names the first"
            yield Finding("fp16-outputs", Severity.WARNING, message, fix, "precision")
        if not self._nonzero:
            return
        config, replicas = self._plan.config, self._plan.batch.replicas
        under, over = (100 * n / self._nonzero for n in (self._underflowed, self._saturated))
        suits = 2.0 ** math.floor(math.log2(EDGE / self._largest / replicas))
        message = (
            f"with loss-scaling {self._scale / replicas:.10g}, {under:.3g}% of the sampled "
            f"gradient values underflowed and {over:.3g}% saturated; {suits:.10g} would suit them"
        )
        is_harmless = under < _HARMLESS_PERCENT and not over
        is_settled = is_harmless or config.auto_loss_scaling or suits == config.loss_scaling
        hint = None if is_settled else f"set loss-scaling: {suits:.10g}"
        yield Finding("fp16-gradients", Severity.NOTE, message, hint, "loss-scaling")
