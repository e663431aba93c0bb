"""The input pipeline of both back ends: micro batches of (images, labels).

All instances share one global order, in which position
((update x accumulation + step) x replicas + replica) x micro batch + i is image i of one micro
batch. Which image that is, and how it is augmented, depends on the seed, the pass and the
position alone. So a run can start at any update, and sees the same data on any layout.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ipucli.core.kinds import INT32_MAX
from ipucli.datasets.images import Images
from ipucli.engine import preprocessing
from ipucli.engine.stack import Tensor, tf, without_autotuning
from ipucli.planning.batch import Batch
from ipucli.planning.plan import Plan

_ORDER, _AUGMENTATION = 0, 1
_PREFETCHED_MICRO_BATCHES = 16


def training_input(plan: Plan, images: Images, start: int, dtype: str) -> Any:
    """This instance's micro batches from update `start` on, without end."""
    assert plan.training is not None
    per_pass, shift = plan.training.steps.updates_per_pass, plan.dataset.shift
    used = per_pass * plan.batch.size
    first_pass, updates_done = divmod(start, per_pass)

    def draw(number: Tensor, stream: int, size: int, below: int) -> Tensor:
        seed = tf.stack([tf.constant(plan.config.seed, tf.int64), 2 * number + stream])
        return tf.random.stateless_uniform([size], seed, 0, below, tf.int32)

    def one_pass(number: Tensor) -> Any:
        order = tf.range(images.size)
        if plan.config.shuffle:
            order = tf.math.top_k(draw(number, _ORDER, images.size, INT32_MAX), images.size).indices
        choices = draw(number, _AUGMENTATION, used, preprocessing.augmentation_choices(shift))
        skipped = tf.where(number == first_pass, updates_done * plan.batch.local_micro_batches, 0)
        shares = (_share(x, plan.batch, plan.launch.instance) for x in (order[:used], choices))
        return tf.data.Dataset.from_tensor_slices(tuple(share[skipped:] for share in shares))

    passes = tf.data.Dataset.range(first_pass, INT32_MAX)
    return _load(passes.flat_map(one_pass), plan, images, shift, dtype)


def validation_input(plan: Plan, images: Images, dtype: str) -> Any:
    """This instance's micro batches. The last image stands in for the padding."""
    assert plan.validation is not None
    batch = plan.validation.batch
    order = tf.minimum(tf.range(plan.validation.batches * batch.size), images.size - 1)
    share = _share(order, batch, plan.launch.instance)
    return _load(tf.data.Dataset.from_tensor_slices((share, share)), plan, images, 0, dtype)


def _share(positions: Tensor, batch: Batch, instance: int) -> Tensor:
    """One row for each micro batch of an instance, in the order in which its replicas draw."""
    by_instance = tf.reshape(positions, [-1, batch.instances, batch.local_replicas * batch.micro])
    return tf.reshape(by_instance[:, instance], [-1, batch.micro])


def _load(positions: Any, plan: Plan, images: Images, shift: int, dtype: str) -> Any:
    config = plan.config
    with tf.device("/CPU:0"):
        pixels, labels = tf.constant(images.pixels), tf.constant(images.labels.astype(np.int32))

    def load(indices: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        rows = indices % len(images.pixels)
        batch = tf.gather(pixels, rows)
        if shift:
            batch = preprocessing.augment(batch, choices, shift)
        if not config.accelerator_side_preprocess:
            batch = preprocessing.normalise(tf.cast(batch, tf.float32), plan.dataset.scaling)
        sent = batch if config.eight_bit_transfer else tf.cast(batch, dtype)
        return sent, tf.gather(labels, rows)

    parallel = min(config.pipeline_num_parallel, os.cpu_count() or 1)
    loaded = positions.map(load, num_parallel_calls=parallel, deterministic=True)
    return without_autotuning(loaded.prefetch(_PREFETCHED_MICRO_BATCHES))
