"""Runs a pipelined model as the SDK does: each stage a graph of its own, with what it is handed."""

import tensorflow as tf

from tests.sdk_double.device import DEVICE, require


def run_in_stages(model, stages, images, training):
    layers = [layer for layer in model.layers if layer.name in stages]
    held, owners = {model.layers[0].name: images}, {}
    for number in range(max(stages.values()) + 1):
        own = [layer for layer in layers if stages[layer.name] == number]
        later = (layer for layer in layers if stages[layer.name] > number)
        needed = {name for layer in later for name in _sources(layer)} or {layers[-1].name}
        stage = _traced(own, needed, training).get_concrete_function(held)
        for variable in stage.graph.variables:
            owner = owners.setdefault(variable.ref(), number)
            require(owner == number, f"two stages use {variable.name}")
        held = stage(held)
        sent = sum(x.shape.num_elements() * x.dtype.size for x in held.values())
        DEVICE.stages[training, number] = {"first": own[0].name, "sends": sent}
    return held[layers[-1].name]


def _traced(layers, needed, training):
    @tf.function(autograph=False)
    def stage(handed):
        made = dict(handed)
        for layer in layers:
            inputs, keywords = [made[name] for name in _sources(layer)], layer.inbound_nodes[0]
            keywords = {"training": training, **keywords.call_kwargs}
            made[layer.name] = layer(inputs if inputs[1:] else inputs[0], **keywords)
        return {name: tensor for name, tensor in made.items() if name in needed}

    return stage


def _sources(layer):
    return [source.name for source in tf.nest.flatten(layer.inbound_nodes[0].inbound_layers)]
