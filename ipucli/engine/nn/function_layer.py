"""A Keras layer for an operation that is one function of its input and its weights."""

from __future__ import annotations

from typing import Callable, Sequence

from ipucli.engine.compat import LayerBase, tf
from ipucli.engine.protocols import Tensor
from ipucli.models.operations import Operation


class FunctionLayer(LayerBase):  # type: ignore[misc]
    """Weights start at zero here; their real first values are assigned from outside."""

    def __init__(self, kind: Operation, function: Callable[..., Tensor], name: str) -> None:
        super().__init__(name=name)
        self._kind, self._function = kind, function

    def build(self, shape: Sequence[int]) -> None:
        described = self._kind.weights(tuple(shape[1:]))
        self._own = [self.add_weight(w.name, w.shape, initializer="zeros") for w in described]

    def call(self, inputs: Tensor) -> Tensor:
        return self._function(self._kind, inputs, *map(tf.convert_to_tensor, self._own))
