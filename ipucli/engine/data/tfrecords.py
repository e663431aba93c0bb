"""Decodes and crops ImageNet's records, as Graphcore's application does."""

from __future__ import annotations

from typing import Sequence

from PIL import Image

from ipucli.core.arrays import Array
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.pictures import fit
from ipucli.datasets.samples import GREY, TfRecords
from ipucli.datasets.tfrecord_checks import explain_tfrecord
from ipucli.datasets.tfrecord_reader import TfRecordReader
from ipucli.engine.compat import tf, unconverted
from ipucli.engine.protocols import Pipeline, Tensor
from ipucli.models.preparation import TF1_BILINEAR, Preparation

_CORNERS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
_JPEG = {"channels": 3, "dct_method": "INTEGER_FAST"}


class RowOfTfRecords:
    """Only a pipeline can outlive an error in a graph, so each row is a small one of its own."""

    def __init__(self, records: TfRecords, dataset: Dataset) -> None:
        self._records, self._dataset, self._reader = records, dataset, TfRecordReader(records)

    def decoded(self, indices: Tensor, crop_seeds: Tensor) -> Pipeline:
        """A pipeline with one element: the row's images, their labels and their weights."""
        (length,), datasets = indices.shape, tf.data.Dataset
        each = datasets.from_tensors((indices, crop_seeds)).flat_map(unconverted(self._read))
        sound = each.map(unconverted(self._decode)).apply(tf.data.experimental.ignore_errors())
        # One more image ends the row, so that there is a row even if every record is dropped.
        grey = tf.fill(self._dataset.image_shape, float(GREY))
        ended = sound.concatenate(datasets.from_tensors((length, grey, 0)))
        return ended.batch(length + 1).map(unconverted(lambda *row: self._filled(indices, *row)))

    def _read(self, indices: Tensor, crop_seeds: Tensor) -> Pipeline:
        """Each record's place in the row, its bytes and its seed."""
        joined, lengths = tf.numpy_function(
            lambda wanted: (self._reader.read(wanted), self._reader.lengths[wanted]),
            [indices], [tf.uint8, tf.int64],
        )  # fmt: skip
        lengths = tf.ensure_shape(lengths, indices.shape)
        # A serialised tensor ends with its bytes, and nothing else turns bytes into a string.
        text = tf.io.serialize_tensor(joined)
        texts = tf.strings.substr(text, -tf.cumsum(lengths, reverse=True), lengths)
        seeds = tf.stack([crop_seeds, indices], axis=1)
        return tf.data.Dataset.from_tensor_slices((tf.range(indices.shape[0]), texts, seeds))

    def _decode(self, place: Tensor, record: Tensor, seed: Tensor) -> tuple[Tensor, ...]:
        dataset, (image_key, label_key, first) = self._dataset, self._records.form
        form = {
            image_key: tf.io.FixedLenFeature([], tf.string),
            label_key: tf.io.FixedLenFeature([], tf.int64),
            **dict.fromkeys(_CORNERS, tf.io.FixedLenSequenceFeature([], tf.float32, True)),
        }
        given, side = tf.io.parse_single_example(record, form), dataset.image_shape[0]
        jpeg, label = given[image_key], tf.cast(given[label_key], tf.int32) - first
        tf.Assert((label >= 0) & (label < dataset.classes), [label])
        if dataset.augments:
            boxes = tf.stack([given[corner] for corner in _CORNERS], axis=1)[None]
            image = _random_part(jpeg, boxes, seed, side)
        else:
            image = middle(tf.io.decode_jpeg(jpeg, channels=3), dataset.preparation)
        return place, tf.ensure_shape(image, dataset.image_shape), label

    def _filled(
        self, indices: Tensor, places: Tensor, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, ...]:
        """Put the grey image that ends the row in the place of each record that was dropped."""
        (length,), last = indices.shape, tf.size(places) - 1

        def with_gaps() -> tuple[Tensor, Tensor]:
            sources = tf.tensor_scatter_nd_update(
                tf.fill([length + 1], last), places[:, None], tf.range(last + 1)
            )[:length]
            tf.numpy_function(self._note_lost, [indices[tf.equal(sources, last)]], [])
            return tf.gather(images, sources), tf.gather(labels, sources)

        row = tf.cond(tf.equal(last, length), lambda: (images[:-1], labels[:-1]), with_gaps)
        shape = [length, *self._dataset.image_shape]
        weights = tf.reduce_sum(tf.one_hot(places, length), 0)
        return tf.ensure_shape(row[0], shape), tf.ensure_shape(row[1], [length]), weights

    def _note_lost(self, indices: Array) -> None:
        for index in indices.tolist():
            self._records.lost[index] = explain_tfrecord(
                self._records, index, self._dataset.classes
            )


def middle(image: Tensor, how: Preparation) -> Tensor:
    """As `pictures.fit`. The application's own way stays in the graph, where it is faster."""
    (kind, share, _), side = how.resizing, how.side
    if kind != TF1_BILINEAR or not share:
        fitted = tf.numpy_function(lambda x: fit(Image.fromarray(x), how), [image], tf.uint8)
        return tf.cast(fitted, tf.float32)
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    size = tf.cast(sides * (int(side / share + 1e-9) / tf.reduce_min(sides)), tf.int32)
    top, left = tf.unstack((size - side) // 2)
    return _resize(image, size)[top : top + side, left : left + side]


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
