"""From bytes to a model's input. The same functions run in the input pipeline and on the device."""

from __future__ import annotations

import math

from ipucli.datasets.catalogue import Scaling
from ipucli.engine.stack import Tensor, tf

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def normalise(images: Tensor, scaling: Scaling) -> Tensor:
    """`images` is a batch of floats from 0 to 255."""
    if scaling is Scaling.UNIT:
        return images / 255
    if scaling is Scaling.IMAGENET:
        return (images / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    wide = tf.cast(images, tf.float32)  # The squares of pixels come close to fp16's limit.
    mean, variance = tf.nn.moments(wide, [1, 2, 3], keepdims=True)
    # An image of one grey level has no deviation to divide by.
    deviation = tf.maximum(tf.sqrt(variance), 1 / math.sqrt(math.prod(images.shape[1:])))
    return tf.cast((wide - mean) / deviation, images.dtype)


def augmentation_choices(shift: int) -> int:
    """How many ways there are to flip and shift one image."""
    return 2 * (2 * shift + 1) ** 2


def augment(images: Tensor, choices: Tensor, shift: int) -> Tensor:
    """Pad each image with `shift` black pixels, then crop and flip it as its choice says."""
    _, height, width, _ = images.shape
    flip, place = choices[:, None] % 2, choices[:, None] // 2
    rows = place // (2 * shift + 1) + tf.range(height)
    across = tf.where(flip == 1, tf.range(width)[::-1], tf.range(width))
    columns = place % (2 * shift + 1) + across
    padded = tf.pad(images, [[0, 0], [shift, shift], [shift, shift], [0, 0]])
    cropped = tf.gather(
        tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1
    )
    return tf.ensure_shape(cropped, images.shape)
