"""A graph's forward pass on a host, as a function of its weights, over lanes of images."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from ipucli.engine import preprocessing
from ipucli.engine.backends.host import forms
from ipucli.engine.backends.host.batch_norm import across_lanes
from ipucli.engine.backends.host.precision import Precision, Watch
from ipucli.engine.keras_model import build_model, named_weights, normalise_and_pad
from ipucli.engine.norm_layers import strided_group_norm
from ipucli.engine.stack import Tensor, tf
from ipucli.models import operations as op
from ipucli.models.graph import INPUT, Layer
from ipucli.planning.plan import Plan


class Pass(NamedTuple):
    """`statistics` are batch norm's, by the weights that they move. `losses` are Keras layers'."""

    probabilities: list[Tensor]
    statistics: dict[str, Tensor]
    losses: list[Tensor]


class Network:
    """A user's Keras layers read `variables`. All other layers are given their weights."""

    def __init__(self, plan: Plan, micro_batch: int, precision: Precision, *, on_cpu: bool) -> None:
        self._plan, self._precision = plan, precision
        layers = plan.graph.layers
        is_keras = any(isinstance(layer.operation, op.Opaque) for layer in layers)
        self._model = build_model(plan, micro_batch, "float32") if is_keras else None
        self.variables: dict[str, Any] = named_weights(self._model) if self._model else {}
        self.has_losses = bool(self._model and self._model.losses)
        costly = [x for x in layers if isinstance(x.operation, (op.Conv, op.Norm, op.Opaque))]
        narrow = all(forms.can_join(x, [r for r in layers if x.name in r.inputs]) for x in costly)
        # XLA's own convolutions are slow. Without any, it saves the cost of many small operations.
        self.is_for_xla = on_cpu and narrow and not (plan.graph.losses or plan.graph.metrics)
        # A joined layer drops most of its outputs unrounded, and an overflow among them with it.
        self.is_for_xla &= not (precision.traps or precision.nanoo)
        self._joined = {layer.name for layer in costly if self.is_for_xla}

    def __call__(
        self,
        lanes: Sequence[Tensor],
        weights: Mapping[str, Tensor],
        watch: Watch,
        *,
        training: bool,
    ) -> Pass:
        """Batch norm sees all the lanes as one batch."""
        done, precision = Pass([], {}, []), self._precision
        stored = (
            precision.rounded if precision.emulated else partial(tf.cast, dtype=precision.dtype)
        )
        outputs = {INPUT: [x if x.dtype == tf.uint8 else stored(x) for x in lanes]}
        for layer in self._plan.graph.layers:
            kind, inputs = layer.operation, [outputs[name] for name in layer.inputs]
            held = partial(watch.held, layer=layer.name)
            names = (f"{layer.name}/{weight.name}" for weight in layer.weights)
            if isinstance(kind, op.Opaque):
                result = [held(self._keras(layer, [x for (x,) in inputs], done, training))]
            elif isinstance(kind, op.BatchNorm):
                own = [weights[name] for name in [*names][: 2 if training else None]]
                result = [*map(held, _batch_norm(layer, inputs[0], own, done))]
            elif layer.inputs[0] in self._joined:
                result = inputs[0]
            else:
                own = [tf.cast(weights[name], precision.dtype) for name in names]
                result = [self._layer(layer, held, *lane, *own) for lane in zip(*inputs)]
            outputs[layer.name] = result
        return done._replace(probabilities=result)

    def _layer(self, layer: Layer, held: Callable[[Tensor], Tensor], x: Tensor, *more: Any) -> Any:
        """What only moves or picks values has nothing to round."""
        kind = layer.operation
        if layer.name in self._joined:
            return forms.conv_and_pool(x, more[0], more[1], held)
        if isinstance(kind, op.Conv):
            x = tf.nn.conv2d(x, more[0], kind.stride, kind.padding.upper())
            return _activated(held(tf.nn.bias_add(x, more[1]) if kind.bias else x), kind.activation)
        if isinstance(kind, op.Dense):
            return _activated(held(tf.nn.bias_add(x @ more[0], more[1])), kind.activation)
        if isinstance(kind, op.GroupNorm):
            wide = (tf.cast(each, tf.float32) for each in (x, *more))
            return held(strided_group_norm(kind.groups, *wide))
        if isinstance(kind, op.Preprocess):
            wide, scaling = tf.cast(x, tf.float32), self._plan.dataset.scaling
            return held(
                normalise_and_pad(wide) if kind.fused else preprocessing.normalise(wide, scaling)
            )
        if isinstance(kind, op.MaxPool):
            return tf.nn.max_pool2d(x, kind.window, kind.stride, "VALID")
        if isinstance(kind, op.GlobalAveragePool):  # A mean's gradient is a slow broadcast.
            return held(tf.squeeze(tf.nn.avg_pool2d(x, list(x.shape[1:3]), 1, "VALID"), [1, 2]))
        if isinstance(kind, op.Pad):
            return tf.pad(x, [[0, 0], [kind.border] * 2, [kind.border] * 2, [0, 0]])
        plain: dict[type, Callable[[], Tensor]] = {
            op.Relu: lambda: tf.nn.relu(x),
            op.Add: lambda: held(x + more[0]),
            op.Flatten: lambda: tf.reshape(x, [-1, *layer.output_shape]),
            op.Subsample: lambda: forms.quick_subsample(x),
            op.Decompress: lambda: tf.cast(x, self._precision.dtype),
        }
        return plain[type(kind)]()

    def _keras(self, layer: Layer, inputs: list[Tensor], done: Pass, training: bool) -> Tensor:
        assert self._model is not None
        own = self._model.get_layer(layer.name)
        output = own(inputs if len(inputs) > 1 else inputs[0], training=training)
        done.losses.extend(own.losses)
        return output


def _activated(x: Tensor, activation: str | None) -> Tensor:
    if activation == "softmax":
        return tf.nn.softmax(tf.cast(x, tf.float32))
    return tf.nn.relu(x) if activation else x


def _batch_norm(layer: Layer, lanes: list[Tensor], weights: list[Tensor], done: Pass) -> Any:
    """Without the moving statistics among its `weights`, it takes the batch's."""

    def normalise(x: Tensor) -> Any:
        return tf.compat.v1.nn.fused_batch_norm(
            x, *weights, epsilon=op.NORM_EPSILON, is_training=len(weights) == 2
        )

    if len(weights) > 2:
        return [normalise(x)[0] for x in lanes]
    if len(lanes) > 1:
        outputs, mean, variance = across_lanes(lanes, *weights)
    else:
        *outputs, mean, variance = normalise(lanes[0])
    done.statistics[f"{layer.name}/moving_mean"] = mean
    done.statistics[f"{layer.name}/moving_variance"] = variance
    return outputs
