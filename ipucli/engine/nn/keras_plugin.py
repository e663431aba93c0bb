"""A user's functional Keras model as a graph of opaque layers."""

from __future__ import annotations

import math
import random
from typing import Any, Callable

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.compat import keras, tf
from ipucli.engine.nn.keras_model import named_weights, weight_name
from ipucli.engine.protocols import KerasModel, Variable
from ipucli.models.builder import Builder
from ipucli.models.operations import Opaque
from ipucli.models.weights import Role, Weight

_MODEL: Any = keras.Model
_INPUT_LAYER: Any = keras.layers.InputLayer
_ROLES = {"bias": Role.BIAS, "gamma": Role.SCALE, "beta": Role.OFFSET, "embeddings": Role.EMBEDDING}


def add_layers(make: Callable[[], Any], net: Builder, x: str) -> str:
    """Raises ValueError for what cannot be rebuilt one layer at a time."""
    model = _fresh(make, 0)
    if not isinstance(model, _MODEL) or not getattr(model, "inputs", None):
        raise ValueError("it must return an api.Network, or a functional model of api.keras()")
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise ValueError("it must have one input and one output")
    if tuple(model.input_shape[1:]) != net.shape(x):
        raise ValueError(
            f"its input is {model.input_shape[1:]}, not the {net.shape(x)} it is given"
        )
    if len(named_weights(model)) != len(model.weights):
        raise ValueError("two of its weights share a name")
    names = {id(model.inputs[0]): x}
    for layer in (each for each in model.layers if not isinstance(each, _INPUT_LAYER)):
        _check(layer)
        inputs = [names[id(tensor)] for tensor in tf.nest.flatten(layer.input)]
        names[id(layer.output)] = net.add(layer.name, _opaque(layer), *inputs)
    output = model(np.ones((1, *net.shape(x)), np.float32), training=False).numpy()
    if output.min() < 0 or abs(output.sum() - 1) > 1e-3:
        raise ValueError("its outputs are not probabilities: end it with a softmax")
    net.first_weights = lambda seed: _weights(_fresh(make, seed))
    return names[id(model.outputs[0])]


def _fresh(make: Callable[[], Any], seed: int) -> Any:
    """Keras numbers unnamed layers as it goes, and its initialisers draw from shared streams."""
    keras.backend.reset_uids()
    random.seed(seed)
    getattr(keras.utils, "set_random_seed", tf.random.set_seed)(seed % 2**31)
    return make()


def _weights(model: KerasModel) -> dict[str, Array]:
    return {name: each.numpy().astype(np.float32) for name, each in named_weights(model).items()}


def _check(layer: Any) -> None:
    kind = type(layer).__name__
    if isinstance(layer, _MODEL):
        raise ValueError(f"{layer.name} is a model inside the model: use its layers directly")
    if kind in ("TFOpLambda", "SlicingOpLambda", "AddLoss", "AddMetric"):
        raise ValueError(f"{layer.name} is no ordinary layer: use one, such as Add or Lambda")
    if len(layer.inbound_nodes) != 1 or tf.nest.is_nested(layer.output):
        raise ValueError(f"{layer.name} must be used once, and have one output")
    if layer.inbound_nodes[0].call_kwargs or len(layer.inbound_nodes[0].call_args) != 1:
        raise ValueError(f"{layer.name} must be called with its inputs alone")
    if any(each.constraint for each in layer.weights):
        raise ValueError(f"{layer.name} has a constraint, which no optimizer here applies")
    if any(weight_name(each).partition("/")[0] != layer.name for each in layer.weights):
        raise ValueError(f"{layer.name} has layers with weights inside it: add them to the model")


def _opaque(layer: Any) -> Opaque:
    shape, config = tuple(layer.output.shape[1:]), layer.get_config()
    # The run sets the precision and the batch.
    config = {key: config[key] for key in config if key not in ("dtype", "batch_input_shape")}
    try:
        type(layer).from_config(config)
    except (TypeError, ValueError) as error:
        cause = str(error).partition(".")[0]
        raise ValueError(f"{layer.name} cannot be made from its get_config(): {cause}") from error
    weights = _described_weights(layer)
    # A kernel is used once for each place of the output.
    products = sum(weight.size for weight in weights if len(weight.shape) > 1)
    flops = 2 * products * math.prod(shape[:-1]) or math.prod(shape)
    return Opaque(lambda: type(layer).from_config(config), shape, weights, flops)


def _described_weights(layer: Any) -> tuple[Weight, ...]:
    """Keras has no roles, so each is taken once, here, from Keras's conventions for names."""
    every, is_frozen = layer.weights, not layer.trainable
    layer.trainable = True  # Only so does a frozen layer tell its statistics from the rest.
    learned = {id(each) for each in layer.trainable_weights}
    layer.trainable = not is_frozen

    def describe(variable: Variable) -> Weight:
        name = weight_name(variable).partition("/")[2]
        role = next((role for ending, role in _ROLES.items() if name.endswith(ending)), Role.KERNEL)
        role = role if id(variable) in learned else Role.STATISTIC
        return Weight(name, tuple(variable.shape), role, "zeros", is_frozen)

    return tuple(map(describe, every))
