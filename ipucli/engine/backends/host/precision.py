"""Where a host rounds to fp16, and what it notices as it does."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from ipucli.engine.backends.host import bfloat16, fp16
from ipucli.engine.compat import compiled, tf, with_gradient
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan

EXPONENTS = 256
# Of the gradients, and of the outputs.
HISTOGRAMS = (2, EXPONENTS)
_nearest = compiled(fp16.nearest)


class Precision:
    """With `native`, layers compute in the device's own fp16. Otherwise fp16 is `emulated`."""

    def __init__(self, plan: Plan, *, native: bool) -> None:
        config = plan.config
        self.half, self.half_weights = config.precision != "32.32", config.precision == "16.16"
        self.emulated = self.half and not native
        self.dtype = tf.float16 if self.half and native else tf.float32
        self.bfloat16 = config.bfloat16 and not self.half
        self.own_bfloat16 = self.bfloat16 and not native and bfloat16.cpu_has_bfloat16()
        self.nanoo, self.traps = config.nanoo, config.fp_exceptions
        self._is_stochastic, self._seed = config.stochastic_rounding != "OFF", plan.seed
        layers, weights = [layer.name for layer in plan.graph.layers], plan.graph.weights
        # In the order in which an update comes to them.
        self.places = [
            *(f"the output of {name}" for name in layers),
            *(f"the gradient of {name}'s output" for name in reversed(layers)),
            *(f"the gradient of {name}" for name in reversed(list(weights))),
            *(f"the update of {name}" for name in weights),
        ][: None if self.traps else 0]

    def multiply(
        self, product: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor
    ) -> Tensor:
        if not self.bfloat16:
            return product(x, weights)
        how = bfloat16.in_bfloat16 if self.own_bfloat16 else bfloat16.as_if_bfloat16
        return how(product, x, weights)

    def rounded(self, x: Tensor) -> Tensor:
        if not self.half:
            return x
        # As vectors, tensors of one size share one compiled kernel.
        return tf.reshape(_nearest(tf.reshape(x, [-1]), self.nanoo), x.shape)

    def as_input(self, images: Tensor) -> Tensor:
        """Images as they are sent to the device."""
        if images.dtype == tf.uint8:
            return images
        return self.rounded(images) if self.emulated else tf.cast(images, self.dtype)

    def updated(self, x: Tensor, update: Tensor, stream: int) -> Tensor:
        """A vector of new weights as it is kept. A resumed run has the same noise."""
        if not self.half_weights:
            return x
        if self._is_stochastic:
            return fp16.stochastic(x, self.nanoo, fp16.key_of(self._seed, update, stream))
        return fp16.nearest(x, self.nanoo)


class OverflowWatch:
    """Rounds one step's outputs and gradients, and notes which overflowed.

    If the step `is_sampled`, it notes their sizes too.
    """

    def __init__(self, precision: Precision, is_sampled: Tensor | None = None) -> None:
        self._precision, self._is_sampled = precision, is_sampled
        self._checked: dict[str, list[Tensor]] = {}
        self._outputs: list[Tensor] = []
        self.gradients: list[Tensor] = []

    def stored(self, x: Tensor, layer: str) -> Tensor:
        """A layer's output as the device stores it. Its gradient is stored likewise."""
        precision = self._precision
        if not (precision.emulated or precision.traps):
            return tf.cast(x, precision.dtype)
        store = precision.rounded if precision.emulated else tf.identity

        def backward(gradient: Tensor) -> Tensor:
            self.check({f"the gradient of {layer}'s output": gradient})
            self.gradients.append(gradient)
            return store(gradient)

        def forward(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return store(x), backward

        self.check({f"the output of {layer}": x})
        self._outputs.append(x)
        return with_gradient(forward, tf.cast(x, precision.dtype))

    def check(self, values: Mapping[str, Tensor], *, half: bool = True) -> None:
        limit = fp16.OVERFLOW if half and self._precision.half else np.inf
        for place, x in values.items() if self._precision.traps else ():
            is_sound = tf.reduce_all(tf.abs(tf.cast(x, tf.float32)) < limit)
            self._checked.setdefault(place, []).append(1 - tf.cast(is_sound, tf.float32))

    def seen(self) -> dict[str, Tensor]:
        """How many tensors overflowed at each place, and the HISTOGRAMS of exponents."""
        seen, precision = {}, self._precision
        if precision.traps:
            counts = [sum(self._checked.get(place, ()), 0.0) for place in precision.places]
            seen["overflows"] = tf.convert_to_tensor(counts, tf.float32)
        if precision.emulated and self.gradients:
            seen["exponents"] = tf.cond(
                self._is_sampled,
                lambda: tf.stack([_histogram(self.gradients), _histogram(self._outputs)]),
                lambda: tf.zeros(HISTOGRAMS),
            )
        return seen


def _histogram(tensors: list[Tensor]) -> Tensor:
    return sum((_exponents(tf.reshape(x, [-1])) for x in tensors), tf.zeros([EXPONENTS]))


@compiled
def _exponents(x: Tensor) -> Tensor:
    """How many values have each of fp32's exponents."""
    exponents = tf.bitwise.right_shift(tf.bitcast(tf.abs(x), tf.int32), 23)
    return tf.math.unsorted_segment_sum(tf.ones_like(x), exponents, EXPONENTS)
