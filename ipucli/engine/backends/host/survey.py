"""What fp16 did to a run's gradients, from the exponents of a sample of them."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.findings import Finding, Severity
from ipucli.engine.backends.host.loss_scale import EDGE
from ipucli.planning.plan import Plan

UPDATES_PER_SAMPLE = 32
_HARMLESS_PERCENT = 1
_BIAS = 127
# Below 2^-25 a value rounds to 0, and from 2^16 on it is out of range.
_FIRST_KEPT, _FIRST_SATURATED = _BIAS - 25, _BIAS + 16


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
