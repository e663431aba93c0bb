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
    """A row for each image: the fields of `Predictions`, in their order."""
    columns = (
        _flat(labels),
        _predicted(probabilities),
        tf.reduce_max(probabilities, axis=-1),
        cross_entropy(labels, probabilities),
        _rank(labels, probabilities),
    )
    return tf.stack([tf.cast(column, tf.float32) for column in columns], axis=-1)


def _rank(labels: Tensor, probabilities: Tensor) -> Tensor:
    """A tie goes to the lower class, as it does for the prediction."""
    classes, wide = probabilities.shape[-1], tf.cast(probabilities, tf.float32)
    right = tf.reduce_sum(tf.one_hot(_flat(labels), classes) * wide, axis=-1, keepdims=True)
    is_lower = tf.range(classes) < _flat(labels)[:, None]
    ahead = (wide > right) | (tf.equal(wide, right) & is_lower)
    return tf.reduce_sum(tf.cast(ahead, tf.float32), axis=-1)


def _predicted(probabilities: Tensor) -> Tensor:
    return tf.argmax(probabilities, axis=-1, output_type=tf.int32)


def _flat(labels: Tensor) -> Tensor:
    """Keras's own loops give labels a second axis, and may make floats of them."""
    return tf.cast(tf.reshape(labels, [-1]), tf.int32)
