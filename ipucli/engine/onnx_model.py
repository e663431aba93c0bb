"""Writes a graph and its weights as an ONNX model of operator set 13, with no TensorFlow."""

from __future__ import annotations

import math
from typing import Callable, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

import ipucli
from ipucli.core.arrays import Array
from ipucli.engine.onnx_operations import CHANNELS_FIRST, CHANNELS_LAST, ONNX_OPERATIONS, Nodes
from ipucli.estimation.familiarity import Familiarity
from ipucli.models.graph import INPUT, Graph
from ipucli.models.preparation import AnyScaling, ChannelScaling, Scaling
from ipucli.models.weights import Shape
from ipucli.planning.plan import Plan

# Old enough for the runtimes that install beside the Poplar SDK.
_OPERATOR_SET, _FILE_VERSION = 13, 7


def classifier_in_onnx(
    plan: Plan,
    weights: Mapping[str, Array],
    metadata: Mapping[str, str],
    familiarity: Familiarity | None = None,
) -> bytes:
    """From `images`, which are bytes, to `probabilities`, and with a `familiarity` to `unknown`."""
    n, last = Nodes(), plan.graph.layers[-1]
    output_of = _layers(n, plan.graph, plan.dataset.scaling, weights, plan.config.score_mirrored)
    output = getattr(n, plan.dataset.task.activation)(output_of(last.name))
    if familiarity:
        features = n.slice(output_of(last.inputs[0]), 1, 0, familiarity.directions.shape[1])
        nearest = n.ReduceMax(n.MatMul(features, familiarity.directions.T), axes=[1], keepdims=0)
        cosine = n.Div(nearest, n.ReduceL2(features, axes=[1], keepdims=0))
        is_unknown = n.Less(cosine, familiarity.threshold(plan.config.known_share))
        n.made.append(helper.make_node("Identity", [is_unknown], ["unknown"]))
    model = _model(n, plan.graph, TensorProto.UINT8, output, "probabilities")
    if familiarity:
        model.graph.output.append(
            helper.make_tensor_value_info("unknown", TensorProto.BOOL, ["batch"])
        )
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def graph_in_onnx(
    graph: Graph, scaling: AnyScaling, weights: Mapping[str, Array], activation: str | None = None,
    *, mirrors: bool = False,
) -> bytes:  # fmt: skip
    """From `images`, which are floats, to the last layer's output, through any `activation`."""
    n = Nodes()
    output = _layers(n, graph, scaling, weights, mirrors)(graph.layers[-1].name)
    output = getattr(n, activation)(output) if activation else output
    if len(graph.layers[-1].output_shape) == 3:
        output = n.Transpose(output, perm=CHANNELS_LAST)
    return bytes(_model(n, graph, TensorProto.FLOAT, output, "output").SerializeToString())


def _model(n: Nodes, graph: Graph, pixel_type: int, output: str, name: str) -> onnx.ModelProto:
    takes = helper.make_tensor_value_info("images", pixel_type, ["batch", *graph.input_shape])
    shape = ["batch", *graph.layers[-1].output_shape]
    gives = helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
    n.made.append(helper.make_node("Identity", [output], [name]))
    nodes, constants = n.needed_for(name, "unknown")
    model = helper.make_model(
        helper.make_graph(nodes, "classifier", [takes], [gives]),
        opset_imports=[helper.make_opsetid("", _OPERATOR_SET)], ir_version=_FILE_VERSION,
        producer_name="ipucli", producer_version=ipucli.__version__,
    )  # fmt: skip
    for key, array in constants.items():  # In place, since a copy of them all takes a while.
        kind = TensorProto.INT64 if array.dtype == np.int64 else TensorProto.FLOAT
        tensor = model.graph.initializer.add(name=key, data_type=kind, dims=array.shape)
        tensor.raw_data = array.tobytes()
    return model


def _layers(
    n: Nodes, graph: Graph, scaling: AnyScaling, weights: Mapping[str, Array], mirrors: bool
) -> Callable[[str], str]:
    """Add the scaling and every layer. The result gives the name of a layer's output.

    If it `mirrors`, the batch is followed by its mirror images, and an output is their mean.
    """
    x = n.Cast("images", to=TensorProto.FLOAT)
    if mirrors:
        x = n.Concat(x, n.Gather(x, [*reversed(range(graph.input_shape[1]))], axis=2), axis=0)
    x = n.Transpose(x, perm=CHANNELS_FIRST) if len(graph.input_shape) == 3 else x
    x = _scaled(n, x, scaling, graph.input_shape)
    values, shapes = {INPUT: x}, {INPUT: graph.input_shape}
    for layer in graph.layers:
        n.layer, shapes[layer.name] = layer.name, layer.output_shape
        inputs = [values[name] for name in layer.inputs]
        own = [np.asarray(weights[name], np.float32) for name in layer.named_weights]
        write = ONNX_OPERATIONS[type(layer.operation)]
        values[layer.name] = write(n, layer.operation, shapes[layer.inputs[0]], *inputs, *own)

    def mean_of_views(name: str) -> str:
        views = n.Reshape(values[name], [2, -1, *shapes[name]])
        return n.ReduceMean(views, axes=[0], keepdims=0)

    return mean_of_views if mirrors else values.__getitem__


def _scaled(n: Nodes, x: str, scaling: AnyScaling, shape: Shape) -> str:
    """As `normalise` in `engine/data/scaling.py`. With channels first, it is much faster."""
    if isinstance(scaling, ChannelScaling):
        means, deviations = np.reshape([scaling.mean, scaling.deviation], [2, -1, 1, 1])
        return n.Div(n.Sub(n.Div(x, 255.0), means), deviations)
    if scaling is Scaling.PER_IMAGE:
        centred = n.Sub(x, n.ReduceMean(x, axes=[1, 2, 3]))
        deviation = n.Sqrt(n.ReduceMean(n.Mul(centred, centred), axes=[1, 2, 3]))
        return n.Div(centred, n.Max(deviation, 1 / math.sqrt(math.prod(shape))))
    return n.Div(x, 255.0) if scaling is Scaling.UNIT else x
