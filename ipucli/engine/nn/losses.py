"""The loss, and what is measured of each image. Always in fp32.

A target is a distribution over the classes. Its label is the class that has most of it.
"""

from __future__ import annotations

from typing import Sequence

from ipucli.core.errors import ModelError
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.models.graph import Measures
from ipucli.planning.plan import Plan


def cross_entropy(targets: Tensor, logits: Tensor, smoothing: float | None = None) -> Tensor:
    """Of each image: -sum(target log p), with a share `smoothing` of the target spread evenly."""
    target = tf.cast(targets, tf.float32)
    if smoothing:
        spread = smoothing / logits.shape[-1]
        others = tf.reduce_sum(target, axis=-1, keepdims=True) - target
        target = target * (1 - smoothing + spread) + others * spread
    return -tf.reduce_sum(target * tf.nn.log_softmax(tf.cast(logits, tf.float32)), axis=-1)


def probabilities(logits: Tensor) -> Tensor:
    return tf.nn.softmax(tf.cast(logits, tf.float32))


def accuracy(targets: Tensor, logits: Tensor) -> Tensor:
    return tf.reduce_mean(tf.cast(tf.equal(_likeliest(logits), _likeliest(targets)), tf.float32))


def objective(plan: Plan, targets: Tensor, logits: Tensor) -> Tensor:
    """For each image, what training minimises, but for the losses of Keras's own layers."""
    own = _means(plan.graph.losses, targets, logits)
    return sum(own, cross_entropy(targets, logits, plan.config.label_smoothing))


def extra_names(plan: Plan, *, layers_have_losses: bool) -> list[str]:
    names = [name for name, _ in (*plan.graph.losses, *plan.graph.metrics)]
    return [*names, "regularization"] if layers_have_losses else names


def measures(plan: Plan, of_layers: Sequence[Tensor], targets: Tensor, logits: Tensor) -> Tensor:
    """A micro batch's cross-entropy, its accuracy, and then the extras."""
    loss = tf.reduce_mean(cross_entropy(targets, logits, plan.config.label_smoothing))
    own = _means((*plan.graph.losses, *plan.graph.metrics), targets, logits)
    layers = [sum(tf.cast(each, tf.float32) for each in of_layers)] if of_layers else []
    return tf.stack([loss, accuracy(targets, logits), *own, *layers])


def check_measures(functions: Measures, classes: int) -> None:
    """Trace a user's losses and metrics, so that a fault in one shows before a run."""
    spec = tf.TensorSpec([2, classes])
    traced = tf.function(lambda *pair: _means(functions, *pair), autograph=False)
    traced.get_concrete_function(spec, spec)


def _means(functions: Measures, targets: Tensor, logits: Tensor) -> list[Tensor]:
    means = []
    for name, function in functions:
        try:
            values = function(_likeliest(targets), probabilities(logits))
            means.append(tf.reduce_mean(tf.cast(values, tf.float32)))
        except Exception as error:  # It is the user's code, and can raise anything.
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            hint = "it gets tensors of a graph, so write it with TensorFlow's operations"
            raise ModelError(f"the model's {name} failed: {cause}", hint) from error
    return means


def scores(targets: Tensor, logits: Tensor) -> Tensor:
    """A row for each image: the first fields of `Predictions`, in their order."""
    columns = (
        _likeliest(targets),
        _likeliest(logits),
        tf.reduce_max(probabilities(logits), axis=-1),
        cross_entropy(targets, logits),
        _rank(targets, logits),
    )
    return tf.stack([tf.cast(column, tf.float32) for column in columns], axis=-1)


def _rank(targets: Tensor, logits: Tensor) -> Tensor:
    """A tie goes to the lower class, as it does for the prediction."""
    classes, wide = logits.shape[-1], tf.cast(logits, tf.float32)
    right = tf.reduce_sum(tf.one_hot(_likeliest(targets), classes) * wide, axis=-1, keepdims=True)
    is_lower = tf.range(classes) < _likeliest(targets)[:, None]
    ahead = (wide > right) | (tf.equal(wide, right) & is_lower)
    return tf.reduce_sum(tf.cast(ahead, tf.float32), axis=-1)


def _likeliest(distributions: Tensor) -> Tensor:
    return tf.argmax(distributions, axis=-1, output_type=tf.int32)
