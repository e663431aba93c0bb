"""Collects the nodes and constants of an ONNX graph."""

from __future__ import annotations

from typing import Callable, Sequence, Union

import numpy as np
import onnx

from ipucli.core.arrays import Array

# The name of a value in the graph, or a constant. A list is of whole numbers, such as a shape.
NodeInput = Union[str, float, Sequence[int], Array]


class Nodes:
    """`nodes.Add(x, 1.0)` adds a node of ONNX's Add, and returns the name of its output."""

    def __init__(self) -> None:
        self.made: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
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

    def _named(self, given: NodeInput) -> str:
        if isinstance(given, str):
            return given
        name = f"{self.layer}/constant_{len(self.constants)}"
        self.constants[name] = np.asarray(
            given, np.int64 if isinstance(given, list) else np.float32
        )
        return name
