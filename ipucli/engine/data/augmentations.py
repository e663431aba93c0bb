"""The steps that change training images after they are decoded, in the order of the list.

Pictures of any size get their random crop earlier, in `decoding.py`, since only that part of each
is resized.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

from ipucli.datasets.samples import Images, Samples
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.planning.plan import Plan

ORDER_STREAM, CROP_STREAM = 0, 1


class Examples(NamedTuple):
    """Whole micro batches in a row. Pixels go from 0 to 255, and a target is a distribution."""

    images: Tensor
    targets: Tensor


class Augmentation(NamedTuple):
    """`apply` gets one random number below `choices` for each image, and must use no other.

    Those numbers depend on the seed, the image's position in the run and `stream` alone, which
    keeps resuming exact. Give a new step a stream that no other has.
    """

    is_on: Callable[[Plan, Samples], bool]
    stream: int
    choices: Callable[[Plan], int]
    apply: Callable[[Plan, Examples, Tensor], Examples]


def shift_and_flip(plan: Plan, examples: Examples, choices: Tensor) -> Examples:
    """Pad each image with black pixels, then crop it to its old size, and perhaps mirror it."""
    shift, (_, height, width, _) = plan.dataset.shift, examples.images.shape
    flip, place = choices[:, None] % 2, choices[:, None] // 2
    rows = place // (2 * shift + 1) + tf.range(height)
    across = tf.where(flip > 0, tf.range(width)[::-1], tf.range(width))
    columns = place % (2 * shift + 1) + across
    padded = tf.pad(examples.images, [[0, 0], [shift, shift], [shift, shift], [0, 0]])
    cropped = tf.gather(
        tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1
    )
    return examples._replace(images=tf.ensure_shape(cropped, examples.images.shape))


AUGMENTATIONS = [
    Augmentation(
        is_on=lambda plan, samples: plan.dataset.augments and isinstance(samples, Images),
        stream=CROP_STREAM,
        choices=lambda plan: 2 * (2 * plan.dataset.shift + 1) ** 2,
        apply=shift_and_flip,
    ),
]
