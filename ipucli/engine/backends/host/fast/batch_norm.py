"""Batch norm over lanes that stay on their cores, and trade only a few sums for each channel.

Joining the lanes for TensorFlow's own operation would leave all cores but one waiting.
"""

from __future__ import annotations

import math
from typing import Callable, Sequence

from ipucli.engine.backends.host.forward import plain_form
from ipucli.engine.backends.host.gradients import sum_in_order
from ipucli.engine.compat import compiled, tf
from ipucli.engine.nn.operations import OnHost
from ipucli.engine.protocols import Tensor
from ipucli.models.operations import NORM_EPSILON


def batch_norm_form(
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor]
) -> list[Tensor]:
    (lanes,) = inputs
    if not at.training or len(lanes) == 1:
        return plain_form(at, inputs, weights)
    outputs, *moments = across_lanes(lanes, *weights)
    at.statistics.update(zip(at.layer.statistics, moments))
    return [*map(at.rounded, outputs)]


def across_lanes(
    lanes: Sequence[Tensor], gamma: Tensor, beta: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """As `fused_batch_norm` of them all: the outputs, the mean, and the unbiased variance."""
    counts = tuple(math.prod(x.shape[:-1]) for x in lanes)
    count = sum(counts)

    def forward(
        gamma: Tensor, beta: Tensor, *lanes: Tensor
    ) -> tuple[list[Tensor], Callable[..., list[Tensor]]]:
        moments = [_moments(x) for x in lanes]
        outputs, (whole, *_) = zip(*(_normalised(x, moments, counts, gamma, beta) for x in lanes))

        def backward(*upstream: Tensor) -> list[Tensor]:
            pairs = list(zip(lanes, upstream))
            sums = sum_in_order([_weight_gradients(*pair, whole) for pair in pairs])
            inputs = (_input_gradient(*pair, whole, sums, count, gamma) for pair in pairs)
            return [*tf.unstack(sums), *inputs]

        return [*outputs, whole], backward

    *outputs, whole = tf.custom_gradient(forward)(gamma, beta, *lanes)
    mean, variance = tf.unstack(whole)
    return outputs, mean, variance * (count / (count - 1))


def _rows(x: Tensor) -> Tensor:
    return tf.reshape(tf.cast(x, tf.float32), [-1, x.shape[-1]])


def _like(rows: Tensor, x: Tensor) -> Tensor:
    return tf.cast(tf.reshape(rows, x.shape), x.dtype)


def _centre_and_scale(whole: Tensor) -> tuple[Tensor, Tensor]:
    mean, variance = tf.unstack(whole)
    return mean, tf.math.rsqrt(variance + NORM_EPSILON)


@compiled
def _moments(x: Tensor) -> Tensor:
    """About the lane's own mean, so that a large mean does not cancel the variance away."""
    rows = _rows(x)
    mean = tf.reduce_mean(rows, 0)
    return tf.stack([mean, tf.reduce_sum(tf.square(rows - mean), 0)])


@compiled
def _normalised(
    x: Tensor, moments: list[Tensor], counts: tuple[int, ...], gamma: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """Each lane pools the moments for itself, so that no shared step stands between."""
    lanes, total = [(tf.unstack(own), count) for own, count in zip(moments, counts)], sum(counts)
    mean = sum(own * (count / total) for (own, _), count in lanes)
    variance = (
        sum(squares + count * tf.square(own - mean) for (own, squares), count in lanes) / total
    )
    whole = tf.stack([mean, variance])
    mean, scale = _centre_and_scale(whole)
    return _like((_rows(x) - mean) * (gamma * scale) + beta, x), whole


@compiled
def _weight_gradients(x: Tensor, upstream: Tensor, whole: Tensor) -> Tensor:
    """This lane's share of gamma's and of beta's."""
    (mean, scale), rows = _centre_and_scale(whole), _rows(upstream)
    return tf.stack([tf.reduce_sum(rows * (_rows(x) - mean), 0) * scale, tf.reduce_sum(rows, 0)])


@compiled
def _input_gradient(
    x: Tensor, upstream: Tensor, whole: Tensor, sums: Tensor, count: int, gamma: Tensor
) -> Tensor:
    (mean, scale), (slope, offset) = _centre_and_scale(whole), tf.unstack(sums / count)
    own = _rows(upstream) - offset - (_rows(x) - mean) * (scale * slope)
    return _like(own * (gamma * scale), x)
