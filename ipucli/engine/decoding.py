"""From numbers of samples to micro batches of pixels, for each way in which a split is stored.

Each way turns rows of (indices, choices) into rows of (images, labels).
A choice is a random number that decides an image's augmentation.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets import pictures
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.formats import imagenet
from ipucli.datasets.samples import Images, PictureFiles, Records
from ipucli.engine import preprocessing
from ipucli.engine.failures import BAD_LABEL
from ipucli.engine.stack import Tensor, as_written, tf

_CORNERS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
_JPEG = {"channels": 3, "dct_method": "INTEGER_FAST"}


def from_memory(images: Images, dataset: Dataset) -> Callable[[Tensor, Tensor], Any]:
    """Only the function of one row, which may be of any length."""
    with tf.device("/CPU:0"):
        pixels, labels = tf.constant(images.pixels), tf.constant(images.labels.astype(np.int32))

    def load(indices: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        rows = indices % len(images.pixels)
        batch = tf.gather(pixels, rows)
        if dataset.augments:
            batch = preprocessing.augment(batch, choices, dataset.shift)
        return batch, tf.gather(labels, rows)

    return load


def from_files(positions: Any, files: PictureFiles, dataset: Dataset, parallel: int) -> Any:
    side = dataset.image_shape[0]

    def read(indices: Array, choices: Array) -> tuple[Array, Array]:
        seeds = choices.tolist() if dataset.augments else [None] * len(indices)
        each = (
            pictures.square(Path(files.paths[i]), side, seed) for i, seed in zip(indices, seeds)
        )
        return np.stack([*each]), files.labels[indices].astype(np.int32)

    @as_written
    def load(indices: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        batch, labels = tf.numpy_function(read, [indices, choices], [tf.uint8, tf.int32])
        shape = [*indices.shape, *dataset.image_shape]
        return tf.ensure_shape(batch, shape), tf.ensure_shape(labels, indices.shape)

    return positions.map(load, parallel, deterministic=True)


def from_records(positions: Any, records: Records, dataset: Dataset, parallel: int) -> Any:
    side, (micro,) = dataset.image_shape[0], positions.element_spec[0].shape
    form = {
        imagenet.IMAGE: tf.io.FixedLenFeature([], tf.string),
        imagenet.LABEL: tf.io.FixedLenFeature([], tf.int64),
        **dict.fromkeys(_CORNERS, tf.io.FixedLenSequenceFeature([], tf.float32, True)),
    }

    @as_written
    def read(indices: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        texts = tf.ensure_shape(tf.numpy_function(records.read, [indices], tf.string), [micro])
        return texts, tf.stack([choices, indices], axis=1)

    @as_written
    def decode(record: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        given = tf.io.parse_single_example(record, form)
        jpeg, label = given[imagenet.IMAGE], tf.cast(given[imagenet.LABEL], tf.int32) - 1
        is_class = (label >= 0) & (label < dataset.classes)
        tf.Assert(is_class, [f"{BAD_LABEL} 1 to {dataset.classes}:", label + 1])
        if dataset.augments:
            boxes = tf.stack([given[corner] for corner in _CORNERS], axis=1)[None]
            image = _random_part(jpeg, boxes, seed, side)
        else:
            image = middle(tf.io.decode_jpeg(jpeg, channels=3), side)
        return tf.ensure_shape(image, dataset.image_shape), label

    # Reading runs ahead by itself, so that a slow disk does not hold up the decoders.
    each = positions.map(read, 2, deterministic=True).unbatch()
    return each.map(decode, parallel, deterministic=True).batch(micro, drop_remainder=True)


def middle(image: Tensor, side: int) -> Tensor:
    """ImageNet's evaluation: the short side to 256/224 of `side`, then the central square."""
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    resized = tf.cast(sides * (int(side * 256 / 224) / tf.reduce_min(sides)), tf.int32)
    top, left = tf.unstack((resized - side) // 2)
    return _resize(image, resized)[top : top + side, left : left + side]


def _random_part(jpeg: Tensor, boxes: Tensor, seed: Tensor, side: int) -> Tensor:
    start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(jpeg), boxes, seed, min_object_covered=0.1,
        aspect_ratio_range=[0.75, 1.33], area_range=[0.05, 1], max_attempts=100,
        use_image_if_no_bounding_boxes=True,
    )  # fmt: skip
    part = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([start[:2], size[:2]], 0), **_JPEG)
    mirrored_axes = tf.ones([seed[0] % 2], tf.int32)
    return _resize(tf.reverse(part, mirrored_axes), [side, side])


def _resize(image: Tensor, size: Tensor) -> Tensor:
    """TensorFlow 1's bilinear, which the application's checkpoints were trained with."""
    return tf.raw_ops.ResizeBilinear(images=image[None], size=size)[0]
