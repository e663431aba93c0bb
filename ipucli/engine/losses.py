"""The loss, and what is measured of each image. Always in fp32."""

from __future__ import annotations

from ipucli.engine.stack import Tensor, tf

_LEAST_PROBABILITY = 1e-7


def cross_entropy(labels: Tensor, probabilities: Tensor, smoothing: float | None = None) -> Tensor:
    """Of each image: -sum(target log p), with target = (1 - e) one-hot + e / classes."""
    classes, share = probabilities.shape[-1], smoothing or 0.0
    target = tf.one_hot(_flat(labels), classes, 1 - share + share / classes, share / classes)
    wide = tf.cast(probabilities, tf.float32)
    # Not clip_by_value, which on some devices turns NaN into a bound and hides a diverged run.
    clipped = tf.where(wide < _LEAST_PROBABILITY, _LEAST_PROBABILITY, wide)
    clipped = tf.where(wide > 1 - _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY, clipped)
    return -tf.reduce_sum(target * tf.math.log(clipped), axis=-1)


def accuracy(labels: Tensor, probabilities: Tensor) -> Tensor:
    return tf.reduce_mean(tf.cast(_predicted(probabilities) == _flat(labels), tf.float32))


def scores(labels: Tensor, probabilities: Tensor) -> Tensor:
    """A row for each image: its label, the predicted class, the confidence and the loss."""
    columns = (
        _flat(labels),
        _predicted(probabilities),
        tf.reduce_max(probabilities, axis=-1),
        cross_entropy(labels, probabilities),
    )
    return tf.stack([tf.cast(column, tf.float32) for column in columns], axis=-1)


def _predicted(probabilities: Tensor) -> Tensor:
    return tf.argmax(probabilities, axis=-1, output_type=tf.int32)


def _flat(labels: Tensor) -> Tensor:
    """Keras's own loops give labels a second axis, and may make floats of them."""
    return tf.cast(tf.reshape(labels, [-1]), tf.int32)
