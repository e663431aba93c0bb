"""Builds the Keras model of a graph, and moves weights in and out of it by name."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple

from ipucli.core.arrays import Array
from ipucli.datasets.catalogue import Scaling
from ipucli.engine import preprocessing
from ipucli.engine.norm_layers import PipelineBatchNorm, StridedGroupNorm
from ipucli.engine.stack import Tensor, keras, tf
from ipucli.models import operations as op
from ipucli.models.graph import INPUT
from ipucli.planning.plan import Plan


def normalise_and_pad(images: Tensor) -> Tensor:
    normalised = preprocessing.normalise(images, Scaling.IMAGENET)
    return tf.pad(normalised, [[0, 0], [0, 0], [0, 0], [0, 1]])


class DeviceParts(NamedTuple):
    """What a back end may have its own faster form of."""

    group_norm: Callable[..., Any] = StridedGroupNorm
    fused_preprocessing: Callable[[Tensor], Tensor] = normalise_and_pad


PORTABLE_PARTS = DeviceParts()


def build_model(
    plan: Plan, micro_batch: int | None, dtype: str, parts: DeviceParts = PORTABLE_PARTS
) -> Any:
    """A flat functional model. Its weights mean nothing until they are assigned."""
    input_dtype = "uint8" if plan.config.eight_bit_transfer else dtype
    tensors = {INPUT: keras.Input(plan.graph.input_shape, micro_batch, INPUT, input_dtype)}
    for layer in plan.graph.layers:
        inputs = [tensors[name] for name in layer.inputs]
        keras_layer = _keras_layer(layer.operation, layer.name, plan, dtype, parts)
        tensors[layer.name] = keras_layer(inputs if len(inputs) > 1 else inputs[0])
    return keras.Model(tensors[INPUT], tensors[plan.graph.layers[-1].name])


def weight_name(variable: Any) -> str:
    return "/".join(variable.name.partition(":")[0].split("/")[-2:])


def named_weights(model: Any) -> dict[str, Any]:
    return {weight_name(variable): variable for variable in model.weights}


def assign(variables: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    for name, variable in variables.items():
        variable.assign(arrays[name].astype(variable.dtype.as_numpy_dtype))


def _keras_layer(kind: op.Operation, name: str, plan: Plan, dtype: str, parts: DeviceParts) -> Any:
    layers = keras.layers
    if isinstance(kind, op.Opaque):
        return kind.make()
    if isinstance(kind, op.Conv):
        return layers.Conv2D(
            kind.filters, kind.kernel, kind.stride, kind.padding, name=name,
            activation=kind.activation, use_bias=kind.bias, kernel_initializer="zeros",
        )  # fmt: skip
    if isinstance(kind, op.Dense):
        activation = _wide_softmax if kind.activation == "softmax" else kind.activation
        return layers.Dense(kind.units, activation, kernel_initializer="zeros", name=name)
    if isinstance(kind, op.BatchNorm) and kind.by_optimizer:
        return PipelineBatchNorm(name=name)
    if isinstance(kind, op.BatchNorm):
        return layers.BatchNormalization(momentum=kind.momentum, epsilon=op.NORM_EPSILON, name=name)
    if isinstance(kind, op.GroupNorm):
        return parts.group_norm(kind.groups, name=name)
    if isinstance(kind, op.MaxPool):
        return layers.MaxPooling2D(kind.window, kind.stride, name=name)
    if isinstance(kind, op.Pad):
        return layers.ZeroPadding2D(kind.border, name=name)
    if isinstance(kind, op.Preprocess) and kind.fused:
        return layers.Lambda(parts.fused_preprocessing, name=name)
    if isinstance(kind, op.Preprocess):
        return layers.Lambda(lambda x: preprocessing.normalise(x, plan.dataset.scaling), name=name)
    if isinstance(kind, op.Decompress):
        return layers.Lambda(lambda x: tf.cast(x, dtype), name=name)
    if isinstance(kind, op.Subsample):
        return layers.Lambda(subsample, name=name)
    plain = {
        op.Relu: layers.ReLU,
        op.Add: layers.Add,
        op.Flatten: layers.Flatten,
        op.GlobalAveragePool: layers.GlobalAveragePooling2D,
    }
    return plain[type(kind)](name=name)


def subsample(x: Tensor) -> Tensor:
    return tf.pad(x[:, ::2, ::2], [[0, 0], [0, 0], [0, 0], [0, x.shape[-1]]])


def _wide_softmax(logits: Tensor) -> Tensor:
    """In fp16, the gradient scale / p of a small probability would saturate."""
    return tf.nn.softmax(tf.cast(logits, tf.float32))
