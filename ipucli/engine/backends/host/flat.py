"""Named tensors end to end in one vector, so that one operation serves them all."""

from __future__ import annotations

import itertools
import math
from typing import Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.models.weights import Shape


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
        """A vector that has each tensor's number in all of its places."""
        return np.repeat(np.array([numbers[name] for name in self.shapes], np.float32), self._sizes)

    def unpack(self, vector: Array) -> dict[str, Array]:
        parts = np.split(vector, self._starts[1:])
        return {name: x.reshape(self.shapes[name]) for name, x in zip(self.shapes, parts)}
