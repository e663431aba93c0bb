"""Each operation as nodes of ONNX.

Between layers, images are (batch, channel, row, column), as ONNX's convolutions want them. Each
operation's entry gets the nodes, the operation, the shape of its first input as the Graph has it,
the names of its inputs, and then its weights.
"""

from __future__ import annotations

import math
from typing import Callable, Sequence, Union

import numpy as np
import onnx

from ipucli.core.arrays import Array
from ipucli.models import norms
from ipucli.models import operations as op
from ipucli.models import token_operations as tokens
from ipucli.models.weights import Shape
from ipucli.models.whitening import Whiten

CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
# The name of a value in the graph, or a constant. A list is of whole numbers, such as a shape.
NodeInput = Union[str, float, Sequence[int], Array]


class Nodes:
    """`nodes.Add(x, 1.0)` adds a node of ONNX's Add, and returns the name of its output.

    For each output of `linear`, `linears` has its input, kernel and bias. A later operation may
    take those in place of the output, which saves a pass over it.
    """

    def __init__(self) -> None:
        self.made: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.linears: dict[str, tuple[str, Array, Array]] = {}
        self.layer = "input"

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: NodeInput, **attributes: object) -> str:
            name = f"{self.layer}/{operator}_{len(self.made)}"
            names = [*map(self._named, inputs)]
            self.made.append(onnx.helper.make_node(operator, names, [name], name, **attributes))
            return name

        return add

    def slice(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.Slice(x, [start], [stop], [axis])

    def linear(self, x: str, kernel: Array, bias: Array) -> str:
        output = self.Add(self.MatMul(x, kernel), bias)
        self.linears[output] = x, kernel, bias
        return output

    def needed_for(self, *outputs: str) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
        """The nodes and the constants that these depend on."""
        needed = set(outputs)
        for node in reversed(self.made):
            needed.update(node.input if node.output[0] in needed else ())
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return [node for node in self.made if node.output[0] in needed], constants

    def _named(self, given: NodeInput) -> str:
        if isinstance(given, str):
            return given
        name = f"{self.layer}/constant_{len(self.constants)}"
        self.constants[name] = np.asarray(
            given, np.int64 if isinstance(given, list) else np.float32
        )
        return name


def _activated(n: Nodes, activation: op.Activation, x: str) -> str:
    return n.Relu(x) if activation is op.Activation.RELU else x


def _pads(kind: op.Conv | op.DepthwiseConv, shape: Shape) -> list[int]:
    """As in TensorFlow, an odd pixel of padding goes after the image."""
    sides = zip(kind.output_shape(shape), shape[:2])
    pads = [max(0, (out - 1) * kind.stride + kind.kernel - side) for out, side in sides]
    return [*(pad // 2 for pad in pads), *(pad - pad // 2 for pad in pads)]


def _conv(n: Nodes, kind: op.Conv, shape: Shape, x: str, kernel: Array, *bias: Array) -> str:
    window = {"strides": [kind.stride] * 2, "pads": _pads(kind, shape)}
    return _activated(n, kind.activation, n.Conv(x, kernel.transpose(3, 2, 0, 1), *bias, **window))


def _depthwise_conv(n: Nodes, kind: op.DepthwiseConv, shape: Shape, x: str, kernel: Array) -> str:
    window = {"strides": [kind.stride] * 2, "pads": _pads(kind, shape)}
    return n.Conv(x, kernel.transpose(3, 2, 0, 1), group=shape[-1], **window)


def _whiten(n: Nodes, kind: Whiten, shape: Shape, x: str) -> str:
    filters = np.reshape(kind.filters(shape[-1]), [-1, 2, 2, shape[-1]])
    return n.Conv(x, filters.transpose(CHANNELS_FIRST))


_NONLINEARITIES: dict[op.Nonlinearity, Callable[[Nodes, str], str]] = {
    op.Nonlinearity.RELU: lambda n, x: n.Relu(x),
    op.Nonlinearity.RELU6: lambda n, x: n.Clip(x, 0.0, 6.0),
    op.Nonlinearity.SIGMOID: lambda n, x: n.Sigmoid(x),
    op.Nonlinearity.HARD_SIGMOID: lambda n, x: n.HardSigmoid(x, alpha=1 / 6),
    op.Nonlinearity.SILU: lambda n, x: n.Mul(x, n.Sigmoid(x)),
    op.Nonlinearity.HARD_SWISH: lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)),
}


def _on_channels(write: Callable[..., str]) -> Callable[..., str]:
    """For an operation on the last axis. A map's channels must first go there."""

    def on_any(n: Nodes, kind: op.Operation, shape: Shape, x: str, *weights: Array) -> str:
        if len(shape) < 3:
            return write(n, kind, shape, x, *weights)
        output = write(n, kind, shape, n.Transpose(x, perm=CHANNELS_LAST), *weights)
        return n.Transpose(output, perm=CHANNELS_FIRST)

    return on_any


def _dense(n: Nodes, kind: op.Dense, _: Shape, x: str, kernel: Array, bias: Array) -> str:
    return _activated(n, kind.activation, n.linear(x, kernel, bias))


def _batch_norm(n: Nodes, kind: norms.BatchNorm, _: Shape, x: str, *weights: Array) -> str:
    return n.BatchNormalization(x, *weights, epsilon=kind.epsilon)


def _standardised(n: Nodes, x: str, axes: list[int], epsilon: float) -> str:
    centred = n.Sub(x, n.ReduceMean(x, axes=axes))
    return n.Div(centred, n.Sqrt(n.Add(n.ReduceMean(n.Pow(centred, 2.0), axes=axes), epsilon)))


def _group_norm(n: Nodes, kind: norms.GroupNorm, shape: Shape, x: str, *weights: Array) -> str:
    (height, width, channels), (gamma, beta) = shape, (w[:, None, None] for w in weights)
    grouped = n.Reshape(x, [0, -1, kind.groups, height * width])
    x = n.Reshape(
        _standardised(n, grouped, [1, 3], norms.NORM_EPSILON), [0, channels, height, width]
    )
    return n.Add(n.Mul(x, gamma), beta)


def _max_pool(n: Nodes, kind: op.MaxPool, _: Shape, x: str) -> str:
    return n.MaxPool(x, kernel_shape=[kind.window] * 2, strides=[kind.stride] * 2)


def _more_channels(n: Nodes, x: str, count: int) -> str:
    return n.Pad(x, [0, 0, 0, 0, 0, count, 0, 0])


def _subsample(n: Nodes, kind: op.Subsample, shape: Shape, x: str) -> str:
    return _more_channels(n, n.Slice(x, [0, 0], [*shape[:2]], [2, 3], [2, 2]), shape[-1])


def _flatten(n: Nodes, kind: op.Flatten, shape: Shape, x: str) -> str:
    return n.Flatten(n.Transpose(x, perm=CHANNELS_LAST) if len(shape) == 3 else x)


def _embedding(n: Nodes, kind: tokens.Embedding, shape: Shape, x: str, *weights: Array) -> str:
    class_token, positions = weights
    patches = n.Reshape(n.Transpose(x, perm=CHANNELS_LAST), [0, -1, shape[-1]])
    added = np.vstack([positions[0] + class_token, positions[1:]])
    return n.Add(n.Pad(patches, [0, 1 + kind.registers, 0, 0, 0, 0]), added)


def _layer_norm(n: Nodes, kind: tokens.LayerNorm, _: Shape, x: str, *weights: Array) -> str:
    return n.Add(n.Mul(_standardised(n, x, [-1], kind.epsilon), weights[0]), weights[1])


def _attention(n: Nodes, kind: tokens.Attention, shape: Shape, x: str) -> str:
    length, width = kind.output_shape(shape)

    def by_head(part: int, order: list[int]) -> str:
        start, stop = part * width, (part + 1) * width
        if x in n.linears:
            before, kernel, bias = n.linears[x]
            features = n.linear(before, kernel[:, start:stop], bias[start:stop])
        else:
            features = n.slice(x, 2, start, stop)
        return n.Transpose(n.Reshape(features, [0, length, kind.heads, -1]), perm=order)

    scores = n.MatMul(by_head(0, [0, 2, 1, 3]), by_head(1, [0, 2, 3, 1]))
    shares = n.Softmax(n.Mul(scores, math.sqrt(kind.heads / width)))
    attended = n.MatMul(shares, by_head(2, [0, 2, 1, 3]))
    return n.Reshape(n.Transpose(attended, perm=[0, 2, 1, 3]), [0, length, width])


def _gelu(n: Nodes, kind: tokens.Gelu, _: Shape, x: str) -> str:
    if kind.by_tanh:
        cubic = n.Add(x, n.Mul(n.Pow(x, 3.0), 0.044715))
        curve = n.Tanh(n.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = n.Erf(n.Div(x, math.sqrt(2)))
    return n.Mul(n.Mul(x, n.Add(curve, 1.0)), 0.5)


def _swiglu(n: Nodes, kind: tokens.SwiGlu, shape: Shape, x: str) -> str:
    half = shape[-1] // 2
    gate = n.slice(x, -1, 0, half)
    return n.Mul(n.Mul(gate, n.Sigmoid(gate)), n.slice(x, -1, half, 2 * half))


def _layer_scale(n: Nodes, kind: tokens.LayerScale, _: Shape, x: str, gamma: Array) -> str:
    if x not in n.linears:
        return n.Mul(x, gamma)
    before, kernel, bias = n.linears[x]
    return n.linear(before, kernel * gamma, bias * gamma)


def _class_token(n: Nodes, kind: tokens.ClassToken, shape: Shape, x: str) -> str:
    first = n.slice(x, 1, 0, 1)
    if not kind.with_mean:
        return n.Flatten(first)
    patches = n.slice(x, 1, 1 + kind.registers, shape[0])
    first = n.Concat(first, n.ReduceMean(patches, axes=[1]), axis=2)
    if kind.with_middle:
        side, edge = kind.middle(shape[0])
        grid = n.Reshape(patches, [0, side, side, shape[1]])
        middle = n.Reshape(n.Slice(grid, [edge] * 2, [side - edge] * 2, [1, 2]), [0, -1, shape[1]])
        first = n.Concat(first, n.ReduceMean(middle, axes=[1]), axis=2)
    return n.Flatten(first)


def _unchanged(n: Nodes, kind: op.Operation, _: Shape, x: str) -> str:
    return x


ONNX_OPERATIONS: dict[type[op.Operation], Callable[..., str]] = {
    op.Conv: _conv,
    op.DepthwiseConv: _depthwise_conv,
    Whiten: _whiten,
    op.ScaleChannels: lambda n, kind, _, x, factors: n.Mul(x, n.Unsqueeze(factors, [2, 3])),
    op.Dense: _on_channels(_dense),
    norms.BatchNorm: _batch_norm,
    norms.FrozenBatchNorm: _batch_norm,
    norms.GroupNorm: _group_norm,
    op.Activate: lambda n, kind, _, x: _NONLINEARITIES[kind.function](n, x),
    op.Add: lambda n, kind, _, x, y: n.Add(x, y),
    op.MaxPool: _max_pool,
    op.GlobalAveragePool: lambda n, kind, _, x: n.Flatten(n.GlobalAveragePool(x)),
    op.Pad: lambda n, kind, _, x: n.Pad(x, [0, 0, kind.border, kind.border] * 2),
    op.Subsample: _subsample,
    op.Flatten: _flatten,
    op.DropBranch: _unchanged,
    op.Decompress: _unchanged,
    # The model scales its pixels first, wherever the run did.
    op.Preprocess: lambda n, kind, _, x: _more_channels(n, x, 1) if kind.fused else x,
    tokens.Embedding: _embedding,
    tokens.LayerNorm: _on_channels(_layer_norm),
    tokens.Attention: _attention,
    tokens.Gelu: _gelu,
    tokens.SwiGlu: _on_channels(_swiglu),
    tokens.LayerScale: _on_channels(_layer_scale),
    tokens.ClassToken: _class_token,
}
