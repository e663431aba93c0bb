"""A model's first weights, as a function of the seed alone.

NumPy's legacy generator gives the same stream in every release, so a seed starts the same run
on every back end and TensorFlow. Each weight draws from a stream keyed by its name, so adding
a preprocessing layer changes none of them.
"""

from __future__ import annotations

import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ipucli.core.arrays import Array
from ipucli.models.graph import Graph
from ipucli.models.weights import Weight

_TRUNCATED_NORMAL_DEVIATION = 0.87962566103423978  # Of a unit normal that is cut at 2.


def initial_weights(graph: Graph, seed: int) -> dict[str, Array]:
    if graph.first_weights:
        return dict(graph.first_weights(seed))
    with ThreadPoolExecutor() as pool:
        drawn = pool.map(partial(_draw, seed), graph.weights, graph.weights.values())
        return dict(zip(graph.weights, drawn))


def _draw(seed: int, name: str, weight: Weight) -> Array:
    if weight.initializer in ("zeros", "ones"):
        return np.full(weight.shape, weight.initializer == "ones", np.float32)
    random = np.random.RandomState([seed % 2**32, zlib.crc32(name.encode())])
    fan_in = math.prod(weight.shape[:-1])
    if weight.initializer == "glorot_uniform":
        fan_out = math.prod(weight.shape[:-2]) * weight.shape[-1]
        limit = math.sqrt(6 / (fan_in + fan_out))
        return random.uniform(-limit, limit, weight.shape).astype(np.float32)
    values = random.standard_normal(weight.shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = random.standard_normal(int(outside.sum()))
    return (values / (math.sqrt(fan_in) * _TRUNCATED_NORMAL_DEVIATION)).astype(np.float32)
