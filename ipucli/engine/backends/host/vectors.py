"""Many tensors as one vector, or as a few, so that one operation serves them all."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from typing import Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.compat import tf
from ipucli.engine.protocols import NamedTensors, Tensor
from ipucli.models.weights import Shape

# From this many values, copying a tensor into a vector costs more than an operation of its own.
LEAST_LONE_VALUES = 2**19


class FlatVector:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self._sizes = shapes, [math.prod(shape) for shape in shapes.values()]
        *self._starts, self.size = itertools.accumulate(self._sizes, initial=0)

    def join(self, tensors: Mapping[str, Tensor]) -> Tensor:
        return tf.concat([tf.reshape(tensors[name], [-1]) for name in self.shapes] or [[]], 0)

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        # Not tf.split, which hands long vectors to other threads and waits for them.
        places = zip(self.shapes.items(), self._starts, self._sizes)
        return {
            name: tf.reshape(tf.slice(vector, [start], [size]), shape)
            for (name, shape), start, size in places
        }

    def split_rows(self, rows: Tensor) -> dict[str, Tensor]:
        """Each tensor gains a first axis, from that of a matrix of such vectors."""
        parts = tf.split(tf.reshape(rows, [-1, self.size]), self._sizes, 1)
        count = tf.shape(rows)[0]
        return {n: tf.reshape(x, [count, *self.shapes[n]]) for n, x in zip(self.shapes, parts)}

    def pack(self, arrays: Mapping[str, Array]) -> Array:
        parts = [np.zeros(0), *(arrays[name].ravel() for name in self.shapes)]
        return np.concatenate(parts, out=np.empty(self.size, np.float32))

    def spread(self, numbers: Mapping[str, float]) -> Array:
        """Each tensor's number in all of its places, or just once if they are all the same."""
        each = np.array([numbers[name] for name in self.shapes], np.float32)
        return each[:1] if len(set(each)) == 1 else np.repeat(each, self._sizes)

    def unpack(self, vector: Array) -> dict[str, Array]:
        parts = np.split(vector, self._starts[1:])
        return {name: x.reshape(self.shapes[name]) for name, x in zip(self.shapes, parts)}


class Pieces:
    """A vector for each large tensor, and one for all the rest. Each has a name.

    A large weight is then updated as soon as it has its gradient, while that is in the cache and
    other cores go on with the backward pass.
    """

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self._names = [*shapes]
        groups: dict[str, dict[str, Shape]] = {}
        for name, shape in shapes.items():
            piece = f"all of {name}" if math.prod(shape) >= LEAST_LONE_VALUES else "the rest"
            groups.setdefault(piece, {})[name] = shape
        self.vectors = {piece: FlatVector(group) for piece, group in groups.items()}

    def join(self, tensors: Mapping[str, Tensor]) -> NamedTensors:
        return {piece: flat.join(tensors) for piece, flat in self.vectors.items()}

    def split(self, pieces: Mapping[str, Tensor]) -> NamedTensors:
        parts = ChainMap(*(flat.split(pieces[piece]) for piece, flat in self.vectors.items()))
        return {name: parts[name] for name in self._names}
