"""From the numbers of samples to their pixels, for each of the three kinds of samples.

A row holds the indices of some samples, a seed for the random crop of each, and further tensors
that are passed on untouched. Each decoder calls `finish(images, labels, *further)` on every row.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.encoding import readable
from ipucli.datasets import pictures
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.samples import Images, PictureFiles, Records, Samples
from ipucli.engine.compat import as_written, tf
from ipucli.engine.protocols import Pipeline, Tensor

# The graph says this of a wrong label, so that its error can be told from others.
BAD_LABEL = "a label is not from"
# Likewise of pictures that have gone. Up to `_MOST_LOST` of them are passed over.
PICTURES_LOST, _MOST_LOST = "pictures have gone", 10
_PREFETCHED_ROWS = 16
_VALUES_PER_BLOCK = 2**20
_CORNERS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
_JPEG = {"channels": 3, "dct_method": "INTEGER_FAST"}


class Decoding(NamedTuple):
    """Up to `parallel` rows are decoded at once. Crops are random if the `dataset` augments."""

    dataset: Dataset
    parallel: int
    finish: Callable[..., Sequence[Tensor]]


def decode(rows: Pipeline, samples: Samples, how: Decoding) -> Pipeline:
    if isinstance(samples, Images):
        return _from_memory(rows, samples, how)
    if isinstance(samples, PictureFiles):
        decoded = _from_files(rows, samples, how)
    else:
        decoded = _from_records(rows, samples, how)
    return decoded.map(how.finish, how.parallel, deterministic=True).prefetch(_PREFETCHED_ROWS)


def _from_memory(rows: Pipeline, images: Images, how: Decoding) -> Pipeline:
    """Rows go in blocks, since for small images waking a thread costs more than a row's work."""
    (length,), dataset = rows.element_spec[0].shape, how.dataset
    values_per_image = max(math.prod(dataset.image_shape), dataset.classes)
    with tf.device("/CPU:0"):
        pixels, labels = tf.constant(images.pixels), tf.constant(images.labels.astype(np.int32))

    @as_written
    def load(*block: Tensor) -> tuple[Tensor, ...]:
        indices, _, *further = (tf.reshape(x, [-1]) for x in block)
        stored = indices % len(images.pixels)
        finished = how.finish(tf.gather(pixels, stored), tf.gather(labels, stored), *further)
        return tuple(tf.reshape(x, [-1, length, *x.shape[1:]]) for x in finished)

    blocks = rows.batch(max(1, _VALUES_PER_BLOCK // (length * values_per_image)))
    return blocks.map(load, how.parallel, deterministic=True).prefetch(2).unbatch()


def _from_files(rows: Pipeline, files: PictureFiles, how: Decoding) -> Pipeline:
    dataset, side = how.dataset, how.dataset.image_shape[0]

    def read_one(index: int, crop_seed: int) -> tuple[Array, int]:
        path = Path(files.paths[index])
        try:
            pixels = pictures.square(path, side, crop_seed if dataset.augments else None)
        except Exception as error:  # It was sound when the run began.
            files.lost[index] = fault = f"{path} {pictures.explain_fault(path, error)}"
            if len(files.lost) > _MOST_LOST:  # In hex, to come through TensorFlow's error whole.
                raise OSError(f"{PICTURES_LOST} {readable(fault).encode().hex()}") from None
            # Label -1 gives a target of zeros, and so no loss and no gradient.
            return np.full(dataset.image_shape, 128, np.uint8), -1
        return pixels, files.labels[index]

    def read(indices: Array, crop_seeds: Array) -> tuple[Array, Array]:
        images, labels = zip(*map(read_one, indices.tolist(), crop_seeds.tolist()))
        return np.stack(images), np.array(labels, np.int32)

    @as_written
    def load(indices: Tensor, crop_seeds: Tensor, *further: Tensor) -> tuple[Tensor, ...]:
        batch, labels = tf.numpy_function(read, [indices, crop_seeds], [tf.uint8, tf.int32])
        shape = [*indices.shape, *dataset.image_shape]
        return (tf.ensure_shape(batch, shape), tf.ensure_shape(labels, indices.shape), *further)

    return rows.map(load, how.parallel, deterministic=True)


def _from_records(rows: Pipeline, records: Records, how: Decoding) -> Pipeline:
    dataset, side, (length,) = how.dataset, how.dataset.image_shape[0], rows.element_spec[0].shape
    image_key, label_key, first = records.form
    form = {
        image_key: tf.io.FixedLenFeature([], tf.string),
        label_key: tf.io.FixedLenFeature([], tf.int64),
        **dict.fromkeys(_CORNERS, tf.io.FixedLenSequenceFeature([], tf.float32, True)),
    }

    @as_written
    def read(indices: Tensor, crop_seeds: Tensor, *further: Tensor) -> tuple[Tensor, ...]:
        texts = tf.ensure_shape(tf.numpy_function(records.read, [indices], tf.string), [length])
        return (texts, tf.stack([crop_seeds, indices], axis=1), *further)

    @as_written
    def decode_one(record: Tensor, seed: Tensor, *further: Tensor) -> tuple[Tensor, ...]:
        given = tf.io.parse_single_example(record, form)
        jpeg, label = given[image_key], tf.cast(given[label_key], tf.int32) - first
        is_class = (label >= 0) & (label < dataset.classes)
        tf.Assert(
            is_class, [f"{BAD_LABEL} {first} to {first + dataset.classes - 1}:", label + first]
        )
        if dataset.augments:
            boxes = tf.stack([given[corner] for corner in _CORNERS], axis=1)[None]
            image = _random_part(jpeg, boxes, seed, side)
        else:
            image = middle(tf.io.decode_jpeg(jpeg, channels=3), side)
        return (tf.ensure_shape(image, dataset.image_shape), label, *further)

    # Reading runs ahead by itself, so that a slow disk does not hold up the decoders.
    each = rows.map(read, 2, deterministic=True).unbatch()
    return each.map(decode_one, how.parallel, deterministic=True).batch(length, drop_remainder=True)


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


def _resize(image: Tensor, size: Tensor | Sequence[int]) -> Tensor:
    """TensorFlow 1's bilinear, which the application's checkpoints were trained with."""
    return tf.raw_ops.ResizeBilinear(images=image[None], size=size)[0]
