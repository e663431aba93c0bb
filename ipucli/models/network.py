"""The builder with which users describe a model of their own."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from ipucli.models import operations as op
from ipucli.models.builder import Builder
from ipucli.models.graph import INPUT


class _Node(NamedTuple):
    """No `operation` stands for the norm layer that the config chooses."""

    name: str
    operation: op.Operation | None
    inputs: tuple[str, ...]


class Network:
    """Each method takes the names of a layer's inputs, and returns the new layer's name.

    Begin with `input`, and end with `classifier`. `name` is what `pipeline-splits` calls a layer.
    """

    input = INPUT

    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}

    def conv(
        self, x: str, filters: int, kernel: int = 3, stride: int = 1, *, bias: bool = False,
        name: str | None = None,
    ) -> str:  # fmt: skip
        """Padded, so that only the stride changes the size."""
        return self._add(name, "conv", op.Conv(filters, kernel, stride, bias=bias), x)

    def norm(self, x: str, *, name: str | None = None) -> str:
        """Of the kind that `norm-layer` chooses."""
        return self._add(name, "norm", None, x)

    def relu(self, x: str, *, name: str | None = None) -> str:
        return self._add(name, "relu", op.Relu(), x)

    def add(self, x: str, y: str, *, name: str | None = None) -> str:
        return self._add(name, "add", op.Add(), x, y)

    def max_pool(self, x: str, window: int = 2, *, name: str | None = None) -> str:
        return self._add(name, "pool", op.MaxPool(window, window), x)

    def global_average_pool(self, x: str, *, name: str | None = None) -> str:
        return self._add(name, "average", op.GlobalAveragePool(), x)

    def flatten(self, x: str, *, name: str | None = None) -> str:
        return self._add(name, "flatten", op.Flatten(), x)

    def dense(self, x: str, units: int, *, name: str | None = None) -> str:
        """With a ReLU."""
        return self._add(name, "dense", op.Dense(units, op.Activation.RELU), x)

    def classifier(self, x: str, classes: int, *, name: str | None = None) -> str:
        """A dense layer with a softmax."""
        return self._add(name, "classifier", op.Dense(classes, op.Activation.LOGITS), x)

    def _add(
        self, name: str | None, kind: str, operation: op.Operation | None, *inputs: str
    ) -> str:
        name = name or next(each for each in _numbered(kind) if each not in self._nodes)
        if name in self._nodes or name == INPUT or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is taken, or is not letters, digits and underscores")
        if unknown := [source for source in inputs if source not in (INPUT, *self._nodes)]:
            raise ValueError(f"{name} reads {unknown[0]!r}, which is no earlier layer")
        self._nodes[name] = _Node(name, operation, inputs)
        return name


def replay(network: Network, net: Builder, x: str) -> str:
    """Add its layers after `x`, checking their shapes. Returns the last one's name."""
    names, nodes = {INPUT: x}, [*network._nodes.values()]
    are_classifiers = [
        getattr(each.operation, "activation", None) is op.Activation.LOGITS for each in nodes
    ]
    for name, operation, inputs in nodes:
        sources = [names[source] for source in inputs]
        shapes = [net.shape(source) for source in sources]
        axes = (operation or op.Norm).input_axes
        if len(set(shapes)) > 1 or axes not in (None, len(shapes[0])):
            raise ValueError(f"{name} cannot take the shapes {shapes}")
        x = names[name] = (
            net.add(name, operation, *sources) if operation else net.norm(name, *sources)
        )
        if min(net.shape(x)) < 1:
            raise ValueError(f"{name} has no output left for images of {shapes[0]}")
    if are_classifiers[-1:] != [True] or sum(are_classifiers) > 1:
        raise ValueError(
            "its last layer, and no other, must be `classifier`, which gives probabilities"
        )
    return x


def _numbered(kind: str) -> Iterator[str]:
    return (f"{kind}{number}" for number in range(1, 10**6))
