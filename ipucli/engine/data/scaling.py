"""From bytes to a model's input. The same functions run in the input pipeline and on the device."""

from __future__ import annotations

import math

from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.models.preparation import IMAGENET_SCALING, AnyScaling, ChannelScaling, Scaling
from ipucli.planning.plan import Plan


def normalise(images: Tensor, scaling: AnyScaling) -> Tensor:
    """`images` is a batch of floats from 0 to 255."""
    if scaling is Scaling.UNIT:
        return images / 255
    if isinstance(scaling, ChannelScaling):
        return (images / 255 - scaling.mean) / scaling.deviation
    if scaling is Scaling.NONE:
        return images
    wide = tf.cast(images, tf.float32)  # The squares of pixels come close to fp16's limit.
    mean, variance = tf.nn.moments(wide, [1, 2, 3], keepdims=True)
    # An image of one grey level has no deviation to divide by.
    deviation = tf.maximum(tf.sqrt(variance), 1 / math.sqrt(math.prod(images.shape[1:])))
    return tf.cast((wide - mean) / deviation, images.dtype)


def normalise_and_pad(images: Tensor) -> Tensor:
    """What the IPU's fused preprocessing gives: ImageNet's scaling, and a fourth channel of 0."""
    normalised = normalise(images, IMAGENET_SCALING)
    # Not tf.pad, which oneDNN merges into a convolution as if it padded only rows and columns.
    return tf.concat([normalised, tf.zeros_like(normalised[..., :1])], -1)


def as_model_input(plan: Plan, pixels: Tensor, dtype: str = "float32") -> Tensor:
    """What the first layer takes, which may do the scaling itself."""
    if not plan.config.accelerator_side_preprocess:
        pixels = _normalise_by_rows(tf.cast(pixels, tf.float32), plan.dataset.scaling)
    return tf.cast(pixels, tf.uint8 if plan.config.eight_bit_transfer else dtype)


def _normalise_by_rows(images: Tensor, scaling: AnyScaling) -> Tensor:
    """The same bits. A CPU is several times as slow to broadcast over just three channels."""
    if not isinstance(scaling, ChannelScaling):
        return normalise(images, scaling)
    _, height, width, channels = images.shape
    of_a_row = ChannelScaling(*(width * each for each in scaling))
    rows = normalise(tf.reshape(images, [-1, width * channels]), of_a_row)
    return tf.reshape(rows, [-1, height, width, channels])
