"""What any run of consecutive layers computes, holds and passes on, for one image."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Iterator, NamedTuple

from ipucli.models.graph import INPUT, Graph
from ipucli.models.weights import Role


class Span(NamedTuple):
    """Tensors are in bytes.

    It `takes` tensors from earlier layers, `keeps` some for its backward pass, and `sends` on all
    that later layers need. `live` is the most that a forward pass alone holds at once, `largest`
    its largest tensor, and `product` the input and output of the largest of its
    `products`, which are convolutions and dense layers. Of its `flops`, the `frozen_flops` have no
    backward pass.
    """

    layers: int
    learned: int
    statistics: int
    flops: int
    takes: int
    keeps: int
    sends: int
    live: int
    largest: int
    product: int
    products: int
    frozen: int = 0
    frozen_flops: int = 0

    @property
    def parameters(self) -> int:
        return self.learned + self.frozen + self.statistics


class Costs:
    """A cut is the number of the layer that begins a stage."""

    def __init__(self, graph: Graph, width: int, input_width: int) -> None:
        self.layers = layers = graph.layers
        self.numbers = {layer.name: number for number, layer in enumerate(layers)}
        self._bytes = {layer.name: width * math.prod(layer.output_shape) for layer in layers}
        self._bytes[INPUT] = input_width * math.prod(graph.input_shape)
        self._learned = [sum(w.size for w in each.weights if w.trained) for each in layers]
        self._statistics = [
            sum(w.size for w in each.weights if w.role is Role.STATISTIC) for each in layers
        ]
        self._frozen = [
            x.parameters - self._learned[n] - self._statistics[n] for n, x in enumerate(layers)
        ]
        shapes = {INPUT: graph.input_shape, **{each.name: each.output_shape for each in layers}}
        self._inner = [width * x.operation.inner_values(shapes[x.inputs[0]]) for x in layers]
        # The backward pass ends at the first layer that is trained.
        trained = (n for n, layer in enumerate(layers) if layer.is_trained)
        self._first_trained = next(trained, 0) if graph.frozen_parameters else 0
        last_use = {source: n for n, layer in enumerate(layers) for source in layer.inputs}
        self.crossing = [[INPUT]]  # For each cut, the tensors that pass it.
        for number, layer in enumerate(layers):
            made = (*self.crossing[-1], layer.name)
            self.crossing.append([name for name in made if last_use.get(name, 0) > number])
        self.sent = [sum(map(self._bytes.__getitem__, names)) for names in self.crossing]
        self._spans: dict[int, list[Span]] = {}

    def span(self, start: int, stop: int) -> Span:
        if start not in self._spans:
            self._spans[start] = list(self._growing(start))
        return self._spans[start][stop - start]

    def spans(self, splits: tuple[str, ...]) -> list[Span]:
        edges = [0, *(self.numbers[split] for split in splits), len(self.layers)]
        return [self.span(start, stop) for start, stop in zip(edges, edges[1:])]

    def cheap_cuts(self) -> list[int]:
        """Where one tensor alone passes, and the cuts on either side would send no less."""
        return [
            cut
            for cut in range(1, len(self.layers))
            if len(self.crossing[cut]) == 1 and self.sent[cut] <= min(self.sent[cut - 1 : cut + 2])
        ]

    def _growing(self, start: int) -> Iterator[Span]:
        size, outside = self._bytes, set(self.crossing[start])
        kept: set[str] = set()
        learned = statistics = frozen = flops = frozen_flops = 0
        takes = keeps = live = largest = product = products = 0
        yield Span(0, 0, 0, 0, 0, 0, self.sent[start], self.sent[start], 0, 0, 0)
        for number, layer in enumerate(self.layers[start:], start):
            kind, output, inner = layer.operation, size[layer.name], self._inner[number]
            for name in outside.intersection(layer.inputs):
                takes += size[name]
                outside.remove(name)
            if number < self._first_trained:
                frozen_flops += layer.flops
            else:
                read = {*layer.inputs * kind.needs_input, *(layer.name,) * kind.needs_output}
                keeps += inner + sum(size[name] for name in read - kept)
                kept |= read
            learned += self._learned[number]
            statistics += self._statistics[number]
            frozen += self._frozen[number]
            flops, largest = flops + layer.flops, max(largest, output, inner)
            live = max(live, self.sent[number] + inner + (0 if kind.in_place else output))
            if kind.is_product:
                product, products = max(product, size[layer.inputs[0]] + output), products + 1
            yield Span(
                number + 1 - start, learned, statistics, flops, takes, keeps, self.sent[number + 1],
                live, largest, product, products, frozen, frozen_flops,
            )  # fmt: skip


@lru_cache(maxsize=64)
def costs_of(graph: Graph, precision: str, eight_bit_transfer: bool) -> Costs:
    width = 4 if precision == "32.32" else 2
    return Costs(graph, width, 1 if eight_bit_transfer else width)
