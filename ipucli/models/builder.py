"""Builds a Graph one layer at a time, with the norm layer that `norm-layer` chooses."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.core.errors import InputError
from ipucli.core.kinds import Integer, Number
from ipucli.core.parameters import Parameter, ParameterValues, Signature
from ipucli.models.graph import INPUT, FirstWeights, Graph, Layer
from ipucli.models.operations import BatchNorm, GroupNorm, Norm, Operation
from ipucli.models.weights import Shape

KERAS_MOMENTUM = 0.99


class NormChoice(NamedTuple):
    name: str
    momentum: float = KERAS_MOMENTUM
    num_groups: int | None = None
    channels_per_group: int | None = None

    def operation(self, channels: int, gamma_initializer: str) -> Norm:
        if self.name == "group_norm":
            groups = self.num_groups or channels // (self.channels_per_group or 1)
            return GroupNorm(gamma_initializer, groups)
        if self.name == "custom_batch_norm":
            return BatchNorm(gamma_initializer, self.momentum, by_optimizer=True)
        return BatchNorm(gamma_initializer, KERAS_MOMENTUM, by_optimizer=False)

    @property
    def abbreviation(self) -> str:
        """What stands for it in the names of the built-in models' layers."""
        return "gn" if self.name == "group_norm" else "bn"


def _one_way_to_group(values: ParameterValues) -> None:
    ways = len(values.keys() & {"num_groups", "channels_per_group"})
    if ways != 1:
        raise InputError(
            "conflicting-parameters" if ways else "missing-parameter",
            "group_norm needs exactly one of num_groups and channels_per_group",
            "write, for example, {name: group_norm, num_groups: 4}",
        )


NORMS = {
    "batch_norm": Signature({"momentum": Parameter(Number(0, 1), None)}),
    "custom_batch_norm": Signature({"momentum": Parameter(Number(0, 1))}),
    "group_norm": Signature(
        {
            "num_groups": Parameter(Integer(1), None),
            "channels_per_group": Parameter(Integer(1), None),
        },
        _one_way_to_group,
    ),
}


class Builder:
    """Each method takes the names of a layer's inputs and returns the new layer's name."""

    def __init__(self, input_shape: Shape, norm: NormChoice) -> None:
        self._norm, self.norm_abbreviation = norm, norm.abbreviation
        self._shapes = {INPUT: input_shape}
        self._layers: dict[str, Layer] = {}
        self.first_weights: FirstWeights | None = None

    def shape(self, name: str) -> Shape:
        return self._shapes[name]

    def add(self, name: str, operation: Operation, *inputs: str) -> str:
        if name in self._shapes:
            raise ValueError(f"two layers are named {name}")
        shape = self._shapes[inputs[0]]
        self._shapes[name] = output = operation.output_shape(shape)
        self._layers[name] = Layer(
            name, operation, inputs, output, operation.weights(shape), operation.flops(shape)
        )
        return name

    def norm(self, name: str, source: str, gamma_initializer: str = "ones") -> str:
        """Add the norm layer that the config chose."""
        operation = self._norm.operation(self._shapes[source][-1], gamma_initializer)
        return self.add(name, operation, source)

    def graph(self, output: str) -> Graph:
        """Order the layers as Keras does, since splits and `.h5` files depend on that order.

        Layers further from the output come first. Ties go to the one that a depth-first walk
        from the output meets first.
        """
        met: dict[str, int] = {}
        waiting = [output]
        while waiting:
            name = waiting.pop()
            if name != INPUT and name not in met:
                met[name] = len(met)
                waiting.extend(reversed(self._layers[name].inputs))
        distance = {output: 0}
        for layer in reversed(self._layers.values()):
            for source in layer.inputs if layer.name in met else ():
                distance[source] = max(distance.get(source, 0), distance[layer.name] + 1)
        order = sorted(met, key=lambda name: (-distance[name], met[name]))
        layers = tuple(self._layers[name] for name in order)
        return Graph(self._shapes[INPUT], layers, self.first_weights)
