"""From the numbers of samples to their pixels, for each of the three kinds of samples.

A row holds the indices of some samples, a seed for the random crop of each, and further tensors
that are passed on untouched. Each decoder calls `finish(images, labels, weights, *further)`.

Nothing here raises an error, since the SDK aborts the process when its input fails. A sample that
cannot be read becomes grey, gets the weight 0, and is noted in the samples' `lost`.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets import pictures
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.samples import GREY, Images, PictureFiles, Samples, TfRecords, Unreadable
from ipucli.engine.compat import tf, unconverted
from ipucli.engine.data.tfrecords import RowOfTfRecords
from ipucli.engine.protocols import Pipeline, Tensor

_VALUES_PER_BLOCK = 2**20
_PREFETCHED_ROWS = 8


class Decoding(NamedTuple):
    """Up to `parallel` rows are decoded at once. Crops are random if the `dataset` augments."""

    dataset: Dataset
    parallel: int
    finish: Callable[..., Sequence[Tensor]]


def decode(rows: Pipeline, samples: Samples, how: Decoding) -> Pipeline:
    """One thread does all of a row's work, so no step is left that every image waits for."""
    if isinstance(samples, Images):
        return _from_memory(rows, samples, how)
    if isinstance(samples, PictureFiles):
        return _from_files(rows, samples, how).prefetch(_PREFETCHED_ROWS)
    return _from_records(rows, samples, how).prefetch(_PREFETCHED_ROWS)


def _from_memory(rows: Pipeline, images: Images, how: Decoding) -> Pipeline:
    """Small rows go in blocks, since waking a thread costs more than their work."""
    (length,), dataset = rows.element_spec[0].shape, how.dataset
    values_per_image = max(math.prod(dataset.image_shape), dataset.classes)
    with tf.device("/CPU:0"):
        pixels, labels = tf.constant(images.pixels), tf.constant(images.labels.astype(np.int32))
        given = np.ones(len(images.pixels)) if images.weights is None else images.weights
        weights = tf.constant(given.astype(np.float32))

    @unconverted
    def load(indices: Tensor, _: Tensor, *further: Tensor) -> Sequence[Tensor]:
        rows = indices % len(images.pixels)
        return how.finish(*(tf.gather(x, rows) for x in (pixels, labels, weights)), *further)

    @unconverted
    def load_block(*block: Tensor) -> tuple[Tensor, ...]:
        finished = load(*(tf.reshape(x, [-1]) for x in block))
        return tuple(tf.reshape(x, [-1, length, *x.shape[1:]]) for x in finished)

    if (per_block := _VALUES_PER_BLOCK // (length * values_per_image)) < 2:
        return rows.map(load, how.parallel, deterministic=True).prefetch(2)
    blocks = rows.batch(per_block).map(load_block, how.parallel, deterministic=True)
    return blocks.prefetch(2).unbatch()


def _from_files(rows: Pipeline, files: PictureFiles, how: Decoding) -> Pipeline:
    dataset = how.dataset

    def read_one(index: int, crop_seed: int) -> tuple[Array, float]:
        path, seed = Path(files.paths[index]), crop_seed if dataset.augments else None
        try:
            return pictures.prepare(path, dataset.preparation, seed), 1
        except Exception as error:  # It was sound when the run began.
            files.lost[index] = Unreadable(f"{path} {pictures.explain_fault(path, error)}")
            return np.full(dataset.image_shape, GREY, np.uint8), 0

    def read(indices: Array, crop_seeds: Array) -> tuple[Array, Array, Array]:
        images, weights = zip(*map(read_one, indices.tolist(), crop_seeds.tolist()))
        return (
            np.stack(images),
            files.labels[indices].astype(np.int32),
            np.array(weights, np.float32),
        )

    @unconverted
    def load(indices: Tensor, crop_seeds: Tensor, *further: Tensor) -> Sequence[Tensor]:
        types = [tf.uint8, tf.int32, tf.float32]
        batch, *columns = tf.numpy_function(read, [indices, crop_seeds], types)
        batch = tf.ensure_shape(batch, [*indices.shape, *dataset.image_shape])
        return how.finish(batch, *(tf.ensure_shape(x, indices.shape) for x in columns), *further)

    return rows.map(load, how.parallel, deterministic=True)


def _from_records(rows: Pipeline, records: TfRecords, how: Decoding) -> Pipeline:
    row_of_records = RowOfTfRecords(records, how.dataset)

    @unconverted
    def load(indices: Tensor, crop_seeds: Tensor, *further: Tensor) -> Pipeline:
        finish = unconverted(lambda *row: how.finish(*row, *further))
        return row_of_records.decoded(indices, crop_seeds).map(finish)

    return rows.interleave(load, how.parallel, 1, how.parallel, deterministic=True)
