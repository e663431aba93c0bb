"""Finds the layers that kernels can compute, and the neighbours that they can take with them."""

from __future__ import annotations

import math
from functools import partial
from typing import Callable, Sequence

from ipucli.engine.backends.host.fast.native import functions
from ipucli.engine.backends.host.fast.native.functions import CHANNEL_STEP
from ipucli.engine.backends.host.forward import Chain, LayerForm
from ipucli.engine.compat import tf
from ipucli.engine.nn.operations import OnHost, finish_product
from ipucli.engine.protocols import Tensor
from ipucli.models import operations as op
from ipucli.models import token_operations as tokens
from ipucli.models.graph import Graph, Layer

# The kernel lists a window's pixels on the stack.
_WIDEST_POOL = 32


def kernel_chains(graph: Graph, *, joins_sums: bool) -> list[Chain]:
    """With `joins_sums`, a batch norm takes its ReLU and its residual sum with it."""
    chains: list[Chain] = []
    taken: set[str] = set()
    is_after_trained = False
    for layer in graph.layers:
        kind, chain = layer.operation, None
        shape = graph.shape_of(layer.inputs[0])
        takes_whole_vectors = len(shape) == 3 and shape[-1] % CHANNEL_STEP == 0
        if isinstance(kind, op.Conv):
            # With other channels, the kernel gives its input no gradient.
            if kind.filters % CHANNEL_STEP == 0 and (takes_whole_vectors or not is_after_trained):
                chain = _conv_chain(graph, layer, kind)
        elif isinstance(kind, tokens.Attention):
            if shape[-1] % (3 * kind.heads * CHANNEL_STEP) == 0:
                chain = Chain.alone(layer, _by_lane(partial(functions.attention, heads=kind.heads)))
        elif isinstance(kind, tokens.Gelu):
            if shape[-1] % CHANNEL_STEP == 0 and not kind.by_tanh:
                chain = Chain.alone(layer, _by_lane(functions.gelu))
        elif takes_whole_vectors:
            if isinstance(kind, (op.BatchNorm, op.FrozenBatchNorm)):
                chain = (
                    _norm_chain(graph, layer, taken) if joins_sums else Chain.alone(layer, _norm)
                )
            elif isinstance(kind, op.MaxPool) and kind.window <= _WIDEST_POOL:
                chain = _with_padding(graph, layer, partial(_max_pool, kind))
            elif type(kind) in _BY_LANE:
                chain = Chain.alone(layer, _BY_LANE[type(kind)])
        if chain:
            chains.append(chain)
            taken.update(chain.computes)
        is_after_trained |= layer.is_trained
    return chains


def _conv_chain(graph: Graph, layer: Layer, kind: op.Conv) -> Chain:
    if kind.padding is op.Padding.SAME:
        return Chain.alone(layer, partial(_conv, kind, None))
    return _with_padding(graph, layer, partial(_conv, kind))


def _with_padding(graph: Graph, layer: Layer, form: Callable[..., list[Tensor]]) -> Chain:
    """`form` first takes the width of a border of zeros, which then need never be written."""
    for before in graph.layers:
        if isinstance(before.operation, op.Pad) and graph.readers(before) == [layer]:
            padded = partial(form, before.operation.border)
            return Chain(layer, padded, before.inputs, (before.name, layer.name))
    return Chain.alone(layer, partial(form, 0))


def _norm_chain(graph: Graph, norm: Layer, taken: set[str]) -> Chain:
    def next_if(kind: type[op.Operation]) -> Layer | None:
        reader, *others = graph.readers(chain[-1]) or [norm]
        fits = not others and isinstance(reader.operation, kind) and reader.name not in taken
        return reader if fits and reader.inputs.count(chain[-1].name) == 1 else None

    chain, inputs = [norm], norm.inputs
    if add := next_if(op.Add):
        inputs += tuple(name for name in add.inputs if name != norm.name)
        chain.append(add)
    if relu := next_if(op.Relu):
        chain.append(relu)
    return Chain(norm, partial(_norm, relu=bool(relu)), inputs, tuple(x.name for x in chain))


def _conv(
    kind: op.Conv, border: int | None,
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor],
) -> list[Tensor]:  # fmt: skip
    taps, *bias = weights
    sums = (functions.convolution(x, taps, kind.stride, border) for x in inputs[0])
    return [finish_product(kind, at, x, *bias) for x in sums]


def _norm(
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor], *, relu: bool = False
) -> list[Tensor]:
    (lanes, *shortcuts), (gamma, beta, *moving) = inputs, weights
    if at.training and at.layer.operation.mixes_images:
        lanes, moments = functions.moments_of(lanes)
        count = sum(math.prod(x.shape[:-1]) for x in lanes)
        mean, variance = tf.unstack(moments)
        unbiased = variance * (count / max(1, count - 1))
        at.statistics.update(zip(at.layer.statistics, (mean, unbiased)))
    else:
        moments = tf.stack(moving)
    return [
        at.rounded(functions.normalise(x, moments, gamma, beta, *shortcut, relu=relu))
        for x, *shortcut in zip(lanes, *shortcuts)
    ]


def _max_pool(
    kind: op.MaxPool, border: int,
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor],
) -> list[Tensor]:  # fmt: skip
    return [functions.max_pool(x, kind.window, kind.stride, border) for x in inputs[0]]


def _by_lane(function: Callable[[Tensor], Tensor]) -> LayerForm:
    return lambda at, inputs, _: [at.rounded(function(x)) for x in inputs[0]]


_BY_LANE: dict[type[op.Operation], LayerForm] = {
    op.Subsample: lambda at, inputs, _: [*map(functions.subsample, inputs[0])],
    op.GlobalAveragePool: _by_lane(functions.global_average_pool),
}
