"""The built-in models by name, and the step from a name to a Graph."""

from __future__ import annotations

import dataclasses
from functools import lru_cache, partial
from typing import Callable, NamedTuple

from ipucli.models.builder import Builder, NormChoice
from ipucli.models.cifar_resnet import cifar_resnet
from ipucli.models.graph import INPUT, Graph, Measures
from ipucli.models.operations import Decompress, Preprocess
from ipucli.models.resnet import basic, bottleneck, resnet
from ipucli.models.resnet9 import narrow_resnet9
from ipucli.models.small import lenet5, toy_model
from ipucli.models.weights import Shape


class Model(NamedTuple):
    """`layers(builder, input, classes)` adds the layers and returns the last one's name."""

    layers: Callable[[Builder, str, int], str]
    smallest_image: int
    designed_for: int | None = None
    losses: Measures = ()
    metrics: Measures = ()


MODELS = {
    "resnet50": Model(partial(resnet, branch=bottleneck, blocks=(3, 4, 6, 3)), 32, 224),
    "resnet34": Model(partial(resnet, branch=basic, blocks=(3, 4, 6, 3)), 32, 224),
    "resnet18": Model(partial(resnet, branch=basic, blocks=(2, 2, 2, 2)), 32, 224),
    **{
        f"cifar_resnet{6 * blocks + 2}": Model(partial(cifar_resnet, blocks=blocks), 1, 32)
        for blocks in (1, 3, 5, 7, 9)
    },
    "resnet9_narrow": Model(narrow_resnet9, 1, 32),
    "toy_model": Model(partial(toy_model, normed=False), 27),
    "toy_model_bn": Model(partial(toy_model, normed=True), 27),
    "lenet5": Model(lenet5, 16, 32),
}


@lru_cache(maxsize=64)  # The entries of one file mostly share a model.
def build_graph(
    model: Model,
    image_shape: Shape,
    classes: int,
    norm: NormChoice,
    preprocess: Preprocess | None = None,
    eight_bit: bool = False,
) -> Graph:
    net, x = Builder(image_shape, norm), INPUT
    if eight_bit:
        x = net.add("eight_bit_transfer_decompression_layer", Decompress(), x)
    if preprocess:
        x = net.add("preprocessing_layer", preprocess, x)
    graph = net.graph(model.layers(net, x, classes))
    return dataclasses.replace(graph, losses=model.losses, metrics=model.metrics)
