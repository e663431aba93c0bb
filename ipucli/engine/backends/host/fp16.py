"""Rounds fp32 values to those that fp16 holds. Real fp16 arithmetic is slow on a CPU."""

from __future__ import annotations

from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor

LARGEST = 65504.0
# The least magnitude that rounds to beyond the largest.
OVERFLOW = 65520.0
_EXPONENT_BITS = 0x7F800000
_GOLDEN = 0x9E3779B9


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
