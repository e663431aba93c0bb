"""The validation images of one instance, decoded once for all validations if they fit."""

from __future__ import annotations

import math

from ipucli.datasets.samples import Images, Samples
from ipucli.engine.compat import tf, unconverted, without_autotuning
from ipucli.engine.data.pipeline import validation_input
from ipucli.engine.protocols import Pipeline
from ipucli.planning.batch import Validation
from ipucli.planning.plan import Plan

# ImageNet's fit as bytes on four instances, and in fp16 on eight.
MOST_KEPT_BYTES = 2**31


class ValidationImages:
    def __init__(
        self, plan: Plan, validation: Validation, samples: Samples, dtype: str, together: int = 1
    ) -> None:
        self._samples = samples
        self._input = validation_input(plan, validation, samples, dtype, together)
        self._rows = validation.batches * validation.batch.local_micro_batches // together
        row_bytes = sum(math.prod(x.shape) * x.dtype.size for x in self._input.element_spec)
        self._may_keep = self._rows * row_bytes <= MOST_KEPT_BYTES
        self._repeats = bool(plan.training and plan.training.steps.updates_per_validation)

    def for_one_validation(self) -> Pipeline:
        repeats, self._repeats = self._repeats, True
        if isinstance(self._samples, Images) or not (repeats and self._may_keep):
            return self._input
        with tf.device("/CPU:0"):
            whole = next(iter(self._input.batch(self._rows, drop_remainder=True)))
        take = unconverted(lambda row: tuple(tf.gather(x, row) for x in whole))
        kept = without_autotuning(tf.data.Dataset.range(self._rows).map(take, 2).prefetch(2))
        if not self._samples.lost:  # Otherwise they may be back by the next time.
            self._input, self._may_keep = kept, False
        return kept
