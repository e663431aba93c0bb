"""Changes to a finished graph: freezing its first layers, and dropping branches at random."""

from __future__ import annotations

import dataclasses
from functools import lru_cache

from ipucli.models.graph import INPUT, Graph, Layer
from ipucli.models.operations import Add, BatchNorm, DropBranch, FrozenBatchNorm, Opaque

NOTHING, BACKBONE = "none", "backbone"


def first_trained_layer(graph: Graph, freeze: str) -> int | None:
    """The number of layers that the option `freeze` covers, or None if it names no layer."""
    if freeze in (NOTHING, BACKBONE):
        return graph.classifier_number if freeze == BACKBONE else 0
    return next((n for n, layer in enumerate(graph.layers) if layer.name == freeze), None)


@lru_cache(maxsize=64)
def for_training(graph: Graph, frozen_layers: int, stochastic_depth: float) -> Graph:
    if not (frozen_layers or stochastic_depth):
        return graph
    rest = graph.layers[frozen_layers:]
    dropping = _with_drops(graph, rest, stochastic_depth) if stochastic_depth else rest
    layers = (*map(_frozen, graph.layers[:frozen_layers]), *dropping)
    return dataclasses.replace(graph, layers=layers)


def _frozen(layer: Layer) -> Layer:
    operation = layer.operation
    if isinstance(operation, BatchNorm):
        operation = FrozenBatchNorm(operation.gamma_initializer)
    elif isinstance(operation, Opaque):
        operation = dataclasses.replace(operation, training=False, momentum=None)
    weights = tuple(weight._replace(frozen=True) for weight in layer.weights)
    return layer._replace(operation=operation, weights=weights)


def _with_drops(graph: Graph, layers: tuple[Layer, ...], most: float) -> list[Layer]:
    """A sum's longer branch is the one that is dropped, and more often the later it comes."""
    depths = {INPUT: 0}
    for layer in graph.layers:
        depths[layer.name] = 1 + max(depths[name] for name in layer.inputs)
    sums, changed = [layer.name for layer in layers if isinstance(layer.operation, Add)], []
    for layer in layers:
        if layer.name in sums:
            shortcut, branch = sorted(layer.inputs, key=depths.__getitem__)
            drop = DropBranch(most * (sums.index(layer.name) + 1) / len(sums))
            name, shape = f"{layer.name}_drop", layer.output_shape
            changed.append(Layer(name, drop, (branch,), shape, (), drop.flops(shape)))
            layer = layer._replace(inputs=(shortcut, name))
        changed.append(layer)
    return changed
