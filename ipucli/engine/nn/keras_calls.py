"""A user's Keras model as a flat list of calls, with the models inside it opened up."""

from __future__ import annotations

import itertools
from typing import Any, Mapping, NamedTuple, Sequence

from ipucli.engine.compat import keras, tf
from ipucli.engine.protocols import Tensor
from ipucli.models.weights import Shape

_MODEL: Any = keras.Model
_SEQUENTIAL: Any = keras.Sequential
_TENSOR_OPERATIONS = ("TFOpLambda", "SlicingOpLambda")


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
