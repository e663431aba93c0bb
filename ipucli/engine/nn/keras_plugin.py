"""A user's functional Keras model as a graph of opaque layers, with inner models opened up."""

from __future__ import annotations

import itertools
import math
import random
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.compat import LayerBase, keras, tf
from ipucli.engine.nn.keras_model import weight_name
from ipucli.engine.protocols import Tensor, Variable
from ipucli.models.builder import Builder
from ipucli.models.operations import Opaque
from ipucli.models.weights import Role, Shape, Weight

_MODEL: Any = keras.Model
_SEQUENTIAL: Any = keras.Sequential
_TENSOR_OPERATIONS = ("TFOpLambda", "SlicingOpLambda")
_NORMALIZATION: Any = keras.layers.Normalization
_LEAST_PROBABILITY = 1e-30
# A Rescaling by less than this is meant for pixels from 0 to 255.
_PIXEL_SCALE = 0.01
_ROLES = {"bias": Role.BIAS, "gamma": Role.SCALE, "beta": Role.OFFSET, "embeddings": Role.EMBEDDING}


class LayerCall(NamedTuple):
    """`name` is unique. `training` is the mode that the model fixes for it, if any."""

    name: str
    layer: Any
    inputs: list[str]
    shape: Shape
    training: bool | None


def flat_calls(model: Any, input_name: str) -> list[LayerCall]:
    """In an order in which they can run. Raises ValueError for what cannot be a layer."""
    images = keras.Input(model.input_shape[1:])
    recorder = _Recorder(images, input_name)
    recorder.call(model, (images,), {}, None, "")
    return recorder.calls


class _Recorder:
    """Calls each layer anew, since a model inside a model may not know its sizes."""

    def __init__(self, images: Tensor, input_name: str) -> None:
        self.calls: list[LayerCall] = []
        self._names, self._tensors = {id(images): input_name}, [images]

    def call(
        self, layer: Any, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool | None,
        owner: str,
    ) -> Any:  # fmt: skip
        if type(layer).__name__ in _TENSOR_OPERATIONS:
            layer, args = self._as_lambda(layer, args, kwargs)
            kwargs = {}
        training = training if kwargs.get("training") is None else bool(kwargs["training"])
        if len(args) != 1 or any(v is not None for k, v in kwargs.items() if k != "training"):
            raise ValueError(f"{layer.name} must be called with its inputs alone")
        if isinstance(layer, _MODEL):
            return self._call_model(layer, args[0], training)
        if type(layer).__name__ in ("AddLoss", "AddMetric"):
            raise ValueError(f"{layer.name} is no ordinary layer: call add_loss inside one")
        if layer.weights and any(layer is each.layer for each in self.calls):
            raise ValueError(f"{layer.name} has weights, so it must be used once")
        output = layer(args[0])
        if (
            tf.nest.is_nested(output)
            or output.shape[:1].as_list() != [None]
            or None in output.shape[1:]
        ):
            raise ValueError(f"{layer.name} must give one tensor of a known size for each image")
        inputs = [self._names[id(tensor)] for tensor in tf.nest.flatten(args[0])]
        name = self._names[id(output)] = self._free_name(layer.name, owner)
        self._tensors.append(output)  # An id is unique only while its object lives.
        self.calls.append(LayerCall(name, layer, inputs, tuple(output.shape[1:]), training))
        return output

    def _call_model(self, model: Any, inputs: Any, training: bool | None) -> Any:
        if isinstance(model, _SEQUENTIAL):
            for layer in model.layers:
                inputs = self.call(layer, (inputs,), {}, training, model.name)
            return inputs
        if not getattr(model, "inputs", None):
            raise ValueError(f"{model.name} is a subclassed model: write it as a functional one")
        made = dict(zip(map(id, model.inputs), tf.nest.flatten(inputs)))

        def anew(structure: Any) -> Any:
            return tf.nest.map_structure(lambda x: made.get(id(x), x), structure)

        # Keras 2 has no public list of a model's calls.
        for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
            for node in (each for each in nodes if not each.is_input):
                given = anew(node.call_args), anew(node.call_kwargs)
                outputs = self.call(node.layer, *given, training, model.name)
                made.update(zip(map(id, tf.nest.flatten(node.outputs)), tf.nest.flatten(outputs)))
        outputs = anew([*model.outputs])
        return outputs if len(outputs) > 1 else outputs[0]

    def _as_lambda(self, layer: Any, *arguments: Any) -> tuple[Any, Sequence[Any]]:
        """`x * 2` is a layer to Keras, whose constants come with each call."""
        flat = tf.nest.flatten(arguments)
        places = [n for n, each in enumerate(flat) if id(each) in self._names]

        def compute(given: Any) -> Any:
            tensors = dict(zip(places, tf.nest.flatten(given)))
            dtype = tensors[places[0]].dtype
            values = [
                tensors[n] if n in tensors else _constant(x, dtype) for n, x in enumerate(flat)
            ]
            args, kwargs = tf.nest.pack_sequence_as(arguments, values)
            return layer.call(*args, **kwargs)

        inputs = [flat[n] for n in places]
        return keras.layers.Lambda(compute, name=layer.name), [inputs if inputs[1:] else inputs[0]]

    def _free_name(self, wanted: str, owner: str) -> str:
        """A checkpoint keeps the slash for between a layer and its weight."""
        name, taken = wanted.replace("/", "_"), set(self._names.values())
        others = (f"{name}_{number}" for number in itertools.count(2))
        choices = itertools.chain([name, f"{owner}_{name}".replace("/", "_")], others)
        return next(each for each in choices if each not in taken)


def _constant(value: Any, dtype: object) -> Any:
    """The run sets the precision."""
    return tf.cast(value, dtype) if tf.is_tensor(value) and value.dtype.is_floating else value


class _LiveNormalization(_NORMALIZATION):  # type: ignore[misc]
    """Keras's own copies its weights when it is built, and would miss those that are assigned."""

    def call(self, inputs: Tensor) -> Any:
        self.finalize_state()
        return super().call(inputs)


_REPLACED: dict[type, Any] = {_NORMALIZATION: _LiveNormalization}


def add_layers(make: Callable[[], Any], net: Builder, x: str) -> str:
    """Raises ValueError for what cannot be rebuilt one layer at a time."""
    model = _fresh(make, 0)
    if not isinstance(model, _MODEL) or not getattr(model, "inputs", None):
        raise ValueError("it must return an api.Network, or a functional model of api.keras()")
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise ValueError("it must have one input and one output")
    if tuple(model.input_shape[1:]) != net.shape(x):
        message = f"its input is {model.input_shape[1:]}, not the {net.shape(x)} it is given"
        raise ValueError(message)
    calls = flat_calls(model, x)
    output = model(np.ones((1, *net.shape(x)), np.float32), training=False).numpy()
    if output.min() < 0 or abs(output.sum() - 1) > 1e-3:
        raise ValueError("its outputs are not probabilities: end it with a softmax")
    for call in _giving_logits(calls):
        last = net.add(call.name, _opaque(call), *call.inputs)
    net.first_weights = lambda seed: _weights(flat_calls(_fresh(make, seed), x))
    return last


def _fresh(make: Callable[[], Any], seed: int) -> Any:
    """Keras numbers unnamed layers as it goes, and its initialisers draw from shared streams."""
    keras.backend.reset_uids()
    random.seed(seed)
    getattr(keras.utils, "set_random_seed", tf.random.set_seed)(seed % 2**31)
    return make()


def _weights(calls: list[LayerCall]) -> dict[str, Array]:
    return {
        f"{call.name}/{_own_name(variable)}": np.asarray(variable.numpy(), np.float32)
        for call in calls
        for variable in call.layer.weights
    }


def _own_name(variable: Variable) -> str:
    return weight_name(variable).rpartition("/")[2]


def _giving_logits(calls: list[LayerCall]) -> list[LayerCall]:
    """Take the last softmax off. Probabilities that are made otherwise get their logarithm."""
    *body, last = calls
    layer = last.layer
    if getattr(layer, "activation", None) is keras.activations.softmax:
        layer.activation = keras.activations.linear
        return calls
    if type(layer).__name__ == "Softmax" and layer.axis in (-1, 1):
        return [*body, last._replace(layer=keras.layers.Activation("linear"))]
    logarithm = keras.layers.Lambda(_logarithm)
    return [*calls, LayerCall("log_probabilities", logarithm, [last.name], last.shape, None)]


def _logarithm(probabilities: Tensor) -> Tensor:
    wide = tf.cast(probabilities, tf.float32)
    # Not tf.maximum, which on some devices turns NaN into the bound and hides a diverged run.
    return tf.math.log(tf.where(wide < _LEAST_PROBABILITY, _LEAST_PROBABILITY, wide))


def _opaque(call: LayerCall) -> Opaque:
    layer, weights = call.layer, _described_weights(call.layer)
    if any(each.constraint for each in layer.weights):
        raise ValueError(f"{layer.name} has a constraint, which no optimizer here applies")
    if any(inner.weights for inner in layer.submodules if isinstance(inner, LayerBase)):
        raise ValueError(f"{layer.name} has layers with weights inside it: make it a model")
    if len({weight.name for weight in weights}) < len(weights):
        raise ValueError(f"two weights of {layer.name} share a name")
    # A kernel is used once for each place of the output.
    products = sum(weight.size for weight in weights if len(weight.shape) > 1)
    flops = 2 * products * math.prod(call.shape[:-1]) or math.prod(call.shape)
    learns = layer.trainable and call.training is not False
    momentum = getattr(layer, "momentum", None) if learns else None
    rescales = type(layer).__name__ == "Rescaling" and np.max(layer.scale) < _PIXEL_SCALE
    return Opaque(_maker(call), call.shape, weights, flops, call.training, momentum, rescales)


def _maker(call: LayerCall) -> Callable[[], object]:
    layer, kind = call.layer, _REPLACED.get(type(call.layer), type(call.layer))
    if kind is keras.layers.Lambda:  # Its config would be bytecode, and lose what it closes over.
        return lambda: kind(layer.function, arguments=layer.arguments, name=call.name)
    # The run sets the precision and the batch.
    config = {
        k: v for k, v in layer.get_config().items() if k not in ("dtype", "batch_input_shape")
    }
    config["name"] = call.name
    try:
        kind.from_config({**config})
    except (TypeError, ValueError) as error:
        cause = str(error).partition(".")[0]
        raise ValueError(f"{layer.name} cannot be made from its get_config(): {cause}") from error
    return lambda: kind.from_config({**config})


def _described_weights(layer: Any) -> tuple[Weight, ...]:
    """Keras has no roles, so each is taken once, here, from Keras's conventions for names."""
    every, is_frozen = layer.weights, not layer.trainable
    layer.trainable = True  # Only so does a frozen layer tell its statistics from the rest.
    learned = {id(each) for each in layer.trainable_weights}
    layer.trainable = not is_frozen

    def describe(variable: Variable) -> Weight:
        name = _own_name(variable)
        role = next((role for ending, role in _ROLES.items() if name.endswith(ending)), Role.KERNEL)
        role = role if id(variable) in learned else Role.STATISTIC
        return Weight(name, tuple(variable.shape), role, "zeros", is_frozen)

    return tuple(map(describe, every))
