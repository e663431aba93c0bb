"""The input pipeline of both back ends: micro batches of (images, labels).

All instances share one global order, in which position
((update x accumulation + step) x replicas + replica) x micro batch + i is image i of one micro
batch. Which image that is, and how it is augmented, depends on the seed, the pass and the
position alone. So a run can start at any update, and sees the same data on any layout.
"""

from __future__ import annotations

import math
import os
from typing import Any, Callable

from ipucli.core.kinds import INT32_MAX
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.samples import Images, PictureFiles, Samples
from ipucli.engine import decoding, preprocessing
from ipucli.engine.stack import Tensor, as_written, tf, without_autotuning
from ipucli.planning.batch import Batch
from ipucli.planning.plan import Plan

_ORDER, _AUGMENTATION = 0, 1
_PREFETCHED_ROWS = 16
_VALUES_PER_BLOCK = 2**20


def training_input(plan: Plan, images: Samples, start: int, dtype: str, together: int = 1) -> Any:
    """This instance's micro batches from update `start` on, without end, `together` at a time."""
    assert plan.training is not None
    per_pass, ways = plan.training.steps.updates_per_pass, INT32_MAX
    if isinstance(images, Images):
        ways = preprocessing.augmentation_choices(plan.dataset.shift)
    per_update = plan.batch.local_micro_batches // together
    used = per_pass * plan.batch.size
    first_pass, updates_done = divmod(start, per_pass)

    def draw(number: Tensor, stream: int, size: int, below: int) -> Tensor:
        seed = tf.stack([tf.constant(plan.config.seed, tf.int64), 2 * number + stream])
        return tf.random.stateless_uniform([size], seed, 0, below, tf.int32)

    @as_written
    def one_pass(number: Tensor) -> Any:
        order = tf.range(images.size)
        if plan.config.shuffle:
            order = tf.math.top_k(draw(number, _ORDER, images.size, INT32_MAX), images.size).indices
        choices = draw(number, _AUGMENTATION, used, ways)
        skipped = tf.where(number == first_pass, updates_done * per_update, 0)
        shares = (_share(x, plan.batch, plan, together) for x in (order[:used], choices))
        return tf.data.Dataset.from_tensor_slices(tuple(share[skipped:] for share in shares))

    passes = tf.data.Dataset.range(first_pass, INT32_MAX)
    return _load(passes.flat_map(one_pass), plan, images, plan.dataset, dtype)


def validation_input(plan: Plan, images: Samples, dtype: str, together: int = 1) -> Any:
    """This instance's micro batches. The last image stands in for the padding."""
    assert plan.validation is not None
    batch = plan.validation.batch
    order = tf.minimum(tf.range(plan.validation.batches * batch.size), images.size - 1)
    share = _share(order, batch, plan, together)
    positions = tf.data.Dataset.from_tensor_slices((share, share))
    return _load(positions, plan, images, plan.dataset._replace(augments=False), dtype)


def _share(positions: Tensor, batch: Batch, plan: Plan, together: int) -> Tensor:
    """This instance's micro batches, `together` in a row, in the order that its replicas draw."""
    by_instance = tf.reshape(positions, [-1, batch.instances, batch.local_replicas * batch.micro])
    return tf.reshape(by_instance[:, plan.launch.instance], [-1, together * batch.micro])


def _load(positions: Any, plan: Plan, samples: Samples, dataset: Dataset, dtype: str) -> Any:
    config = plan.config
    parallel = min(config.pipeline_num_parallel, os.cpu_count() or 1)

    @as_written
    def finish(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if not config.accelerator_side_preprocess:
            images = preprocessing.normalise(tf.cast(images, tf.float32), dataset.scaling)
        return tf.cast(images, tf.uint8 if config.eight_bit_transfer else dtype), labels

    if isinstance(samples, Images):
        load = decoding.from_memory(samples, dataset)
        return without_autotuning(
            _in_blocks(positions, lambda *x: finish(*load(*x)), dataset, parallel)
        )
    if isinstance(samples, PictureFiles):
        decoded = decoding.from_files(positions, samples, dataset, parallel)
    else:
        decoded = decoding.from_records(positions, samples, dataset, parallel)
    finished = decoded.map(finish, parallel, deterministic=True)
    return without_autotuning(finished.prefetch(_PREFETCHED_ROWS))


def _in_blocks(positions: Any, load: Callable[..., Any], dataset: Dataset, parallel: int) -> Any:
    """For small images, waking a thread costs more than a micro batch's work, so it takes many."""
    (row,) = positions.element_spec[0].shape
    rows = max(1, _VALUES_PER_BLOCK // (row * math.prod(dataset.image_shape)))

    @as_written
    def load_block(*block: Tensor) -> tuple[Tensor, Tensor]:
        images, labels = load(*(tf.reshape(x, [-1]) for x in block))
        return tf.reshape(images, [-1, row, *dataset.image_shape]), tf.reshape(labels, [-1, row])

    blocks = positions.batch(rows).map(load_block, parallel, deterministic=True)
    return blocks.prefetch(2).unbatch()
