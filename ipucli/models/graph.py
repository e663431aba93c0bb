"""A model as the planner and the engine both see it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, NamedTuple, Tuple

from ipucli.models.operations import Operation, Shape, Weight

INPUT = "input_1"
# By name, functions of a micro batch's labels and probabilities.
Measures = Tuple[Tuple[str, Callable[[Any, Any], Any]], ...]


class Layer(NamedTuple):
    name: str
    operation: Operation
    inputs: tuple[str, ...]
    output_shape: Shape
    weights: tuple[Weight, ...]
    flops: int

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)


@dataclass(frozen=True, eq=False)
class Graph:
    """`layers` are in execution order, without the input. The last one gives probabilities.

    A user's model may bring `first_weights` for a seed, and further `losses` and `metrics`.
    """

    input_shape: Shape
    layers: tuple[Layer, ...]
    first_weights: Callable[[int], dict[str, Any]] | None = None
    losses: Measures = ()
    metrics: Measures = ()

    def has(self, kind: type[Operation]) -> bool:
        return any(isinstance(layer.operation, kind) for layer in self.layers)

    @property
    def weights(self) -> dict[str, Weight]:
        """Every weight by its full name, such as `conv1_conv/kernel`."""
        return {f"{layer.name}/{w.name}": w for layer in self.layers for w in layer.weights}

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def trainable_parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values() if not weight.statistic)
