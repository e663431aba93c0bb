"""Emulates fp16 with one kernel for each tensor, which keeps the graph small and soon built."""

from __future__ import annotations

import math

from ipucli.engine.backends.host.fast.native.calls import backward_outputs, call_kernel
from ipucli.engine.backends.host.precision import EXPONENTS, OverflowWatch, Precision
from ipucli.engine.compat import tf
from ipucli.engine.protocols import NamedTensors, Tensor


class KernelWatch(OverflowWatch):
    """For fp16 that is emulated without traps."""

    def __init__(self, precision: Precision, is_sampled: Tensor | None = None) -> None:
        super().__init__(precision, is_sampled)
        self._flag = tf.cast(False if is_sampled is None else is_sampled, tf.float32)
        self._zeros = tf.zeros([EXPONENTS])
        self._counts: list[Tensor] = []

    def rounded(self, x: Tensor, layer: str) -> Tensor:
        settings = (math.prod(x.shape), self._precision.nanoo)
        inputs, shapes = [x, self._zeros, self._flag], [x.shape, [EXPONENTS]]
        rounded, counts = call_kernel("round", settings, inputs, shapes, gradients=2, unread=[0, 3])
        self._counts.append(counts)
        return rounded

    def seen(self) -> NamedTensors:
        backward = [found[1] for counts in self._counts if (found := backward_outputs(counts))]
        if not backward:
            return {}
        histograms = [tf.reduce_sum(tf.stack(each), 0) for each in (backward, self._counts)]
        return {"exponents": tf.stack(histograms)}
