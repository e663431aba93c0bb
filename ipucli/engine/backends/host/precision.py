"""Where a host rounds to fp16 or bfloat16, its loss scale, and what it notices of them."""

from __future__ import annotations

import functools
import math
import os
from typing import Callable, Iterable, Iterator, Mapping

import numpy as np

from ipucli.cluster.hardware import cpu_features
from ipucli.core.arrays import Array
from ipucli.core.errors import Finding, Severity
from ipucli.engine.compat import compiled, tf, with_gradient
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan, Training

LARGEST = 65504.0
# The least magnitude that rounds to beyond the largest.
OVERFLOW = 65520.0
_EXPONENT_BITS = 0x7F800000
_GOLDEN = 0x9E3779B9
_INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}
EXPONENTS = 256
# Of the gradients, and of the outputs.
HISTOGRAMS = (2, EXPONENTS)
# The SDK's histogram_bin_edge, ratio_threshold and max_loss_scaling_factor, which it never takes.
EDGE, _MOST_SHARE_BEYOND, _TOO_LARGE = 8192.0, 1e-5, 32768.0
# One more than its update_frequency, since it counts from 0.
_CALLS_PER_PERIOD = 9
UPDATES_PER_SAMPLE = 32
_HARMLESS_PERCENT = 1
_BIAS = 127
# Below 2^-25 a value rounds to 0, and from 2^16 on it is out of range.
_FIRST_KEPT, _FIRST_SATURATED = _BIAS - 25, _BIAS + 16


def nearest(x: Tensor, nanoo: bool) -> Tensor:
    """Ties go to even. XLA may drop a cast to fp16 and back, but not this."""
    spacing = _spacing(x)
    return _bounded(tf.round(x / spacing) * spacing, nanoo)


def stochastic(x: Tensor, nanoo: bool, key: Tensor) -> Tensor:
    """Each value of a vector goes to one of its two neighbours, with probability by nearness."""
    spacing = _spacing(x)
    below = tf.floor(x / spacing)
    goes_up = _uniform(x.shape[0], key) < x / spacing - below
    return _bounded((below + tf.cast(goes_up, tf.float32)) * spacing, nanoo)


def key_of(*numbers: Tensor | int) -> Tensor:
    """A key for `stochastic`, from a seed and whatever tells one use from another."""
    key = tf.constant(_GOLDEN, tf.uint32)
    for number in numbers:
        key = _scramble(key + tf.bitcast(tf.cast(number, tf.int32), tf.uint32))
    return key


def _spacing(x: Tensor) -> Tensor:
    """Between the fp16 values around x. It stops shrinking where they become subnormal."""
    power = tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(x, tf.int32), _EXPONENT_BITS), tf.float32)
    return tf.minimum(tf.maximum(power, 2.0**-14), 2.0**15) * 2.0**-10


def _bounded(x: Tensor, nanoo: bool) -> Tensor:
    """An IPU has no fp16 infinity. NaN stays NaN, which a clip would not promise."""
    if nanoo:
        return tf.where(tf.abs(x) > LARGEST, float("nan"), x)
    return tf.where(x > LARGEST, LARGEST, tf.where(x < -LARGEST, -LARGEST, x))


def _uniform(size: int, key: Tensor) -> Tensor:
    """A hash of the place and the key. TensorFlow's generator would cost more than the update."""
    places = tf.cast(tf.range(size), tf.uint32) * tf.constant(_GOLDEN, tf.uint32)
    bits = tf.bitwise.right_shift(_scramble(places + key), tf.constant(8, tf.uint32))
    return tf.cast(tf.bitcast(bits, tf.int32), tf.float32) * 2.0**-24


def _scramble(x: Tensor) -> Tensor:
    """The final mix of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        shifted = tf.bitwise.right_shift(x, tf.constant(shift, tf.uint32))
        x = tf.bitwise.bitwise_xor(x, shifted) * tf.constant(factor, tf.uint32)
    return x


@functools.lru_cache(maxsize=None)
def cpu_has_bfloat16() -> bool:
    """Whether the CPU has the instructions, and TensorFlow has oneDNN to use them."""
    return bool(_INSTRUCTIONS & cpu_features()) and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"


def in_bfloat16(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor) -> Tensor:
    return tf.cast(product(tf.cast(x, tf.bfloat16), tf.cast(weights, tf.bfloat16)), tf.float32)


def as_if_bfloat16(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor
) -> Tensor:
    """Round as `in_bfloat16` does, forwards and backwards, but multiply in fp32."""
    return _rounded(product(_rounded(x), _rounded(weights)))


def _rounded(x: Tensor) -> Tensor:
    return tf.cast(tf.cast(x, tf.bfloat16), tf.float32)


_nearest = compiled(nearest)


class Precision:
    """With `native`, layers compute in the device's own fp16. Otherwise fp16 is `emulated`."""

    def __init__(self, plan: Plan, *, native: bool) -> None:
        config = plan.config
        self.half, self.half_weights = config.precision != "32.32", config.precision == "16.16"
        self.emulated = self.half and not native
        self.dtype = tf.float16 if self.half and native else tf.float32
        self.bfloat16 = config.bfloat16 and not self.half
        self.own_bfloat16 = self.bfloat16 and (native or cpu_has_bfloat16())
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
        how = in_bfloat16 if self.own_bfloat16 else as_if_bfloat16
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

    def as_weights(self, array: Array) -> Tensor:
        x = tf.convert_to_tensor(array)
        return self.rounded(x) if self.half_weights else x

    def updated(self, x: Tensor, update: Tensor, *stream: Tensor | int) -> Tensor:
        """A vector of new weights as it is kept. A resumed run has the same noise."""
        if not self.half_weights:
            return x
        if self._is_stochastic:
            return stochastic(x, self.nanoo, key_of(self._seed, update, *stream))
        return nearest(x, self.nanoo)


class OverflowWatch:
    """Rounds one pass's outputs and gradients, and notes which overflowed.

    If the pass `is_sampled`, it notes their sizes too.
    """

    def __init__(self, precision: Precision, is_sampled: Tensor | None = None) -> None:
        self._precision, self._is_sampled = precision, is_sampled
        self._checked: dict[str, list[Tensor]] = {}
        self._outputs: list[Tensor] = []
        self.gradients: list[Tensor] = []

    def rounded(self, x: Tensor, layer: str) -> Tensor:
        """A layer's output as the device holds it. Its gradient is rounded likewise."""
        precision = self._precision
        if not (precision.emulated or precision.traps):
            return tf.cast(x, precision.dtype)
        to_device = precision.rounded if precision.emulated else tf.identity

        def backward(gradient: Tensor) -> Tensor:
            self.check({f"the gradient of {layer}'s output": gradient})
            self.gradients.append(gradient)
            return to_device(gradient)

        def forward(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return to_device(x), backward

        self.check({f"the output of {layer}": x})
        self._outputs.append(x)
        return with_gradient(forward, tf.cast(x, precision.dtype))

    def check(self, values: Mapping[str, Tensor], *, half: bool = True) -> None:
        limit = OVERFLOW if half and self._precision.half else np.inf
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


class LossScale:
    """`state` has the IPU back end's names, so that a run can move between the two."""

    def __init__(self, plan: Plan, training: Training) -> None:
        self.is_automatic, self._static = plan.config.auto_loss_scaling, training.loss_scale
        # The SDK sees each micro batch's gradient, but in a pipeline only each update's.
        self.sees_micro_batches = len(plan.stages) == 1
        self._calls_per_update = plan.batch.accumulation if self.sees_micro_batches else 1
        # TensorFlow would keep an int32 on the CPU, out of a compiled update's reach.
        first = {"scale": 1.0, "last": 1.0, "calls": np.int64(0), "counts": [0.0, 0.0]}
        self.state = {
            f"loss_scaling/{name}": tf.Variable(value, trainable=False)
            for name, value in (first.items() if self.is_automatic else ())
        }

    def value(self) -> Tensor:
        if self.is_automatic:
            return self.state["loss_scaling/scale"].read_value()
        return tf.constant(self._static, tf.float32)

    def count(self, gradient: Iterable[Tensor]) -> Tensor:
        """How many scaled fp16 values are below the edge, and how many beyond it."""
        flags = [tf.cast(tf.abs(piece) >= EDGE, tf.float32) for piece in gradient]
        beyond = sum(map(tf.reduce_sum, flags))
        return tf.stack([sum(piece.shape[0] for piece in flags) - beyond, beyond])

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
