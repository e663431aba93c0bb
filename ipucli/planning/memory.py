"""What each layer costs, and what a stage of them needs of an IPU's memory."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Iterator, NamedTuple, Sequence

from ipucli.cluster.hardware import CHIPS
from ipucli.config.options import Config
from ipucli.models.graph import INPUT, Graph
from ipucli.models.weights import Role

MIB = 2**20
_SDK_PERCENT = 60
# These two are fitted, so that published recipes are within memory and nearly fill it.
_CODE_BYTES_PER_LAYER_AND_TILE = 810
_SCRATCH_OVER_TENSORS = {"training": 12, "validation": 2}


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


class Memory(NamedTuple):
    """The parts of one IPU's estimate, in bytes."""

    weights: int
    gradients: int
    optimizer_state: int
    activations: int
    scratch: int
    code: int

    @property
    def lower_bound(self) -> int:
        """What the SDK's source says must be there, whatever the compiler chooses."""
        return self.weights + self.gradients + self.optimizer_state + self.activations

    @property
    def estimate(self) -> int:
        return sum(self)


class Sizing(NamedTuple):
    """All that memory depends on beside the stages. `slots` are the optimizer's, for a weight."""

    training: bool
    micro: int
    accumulates: bool
    schedule: str
    recomputation: bool
    weight_width: int
    slots: int
    offloads: bool
    percents: tuple[float, ...]
    capacity: int
    tiles: int

    @classmethod
    def of(cls, config: Config, micro: int, *, training: bool) -> Sizing:
        """For an optimizer with no state, and no accumulation."""
        chip = CHIPS[config.chip]
        return cls(
            training=training,
            micro=micro,
            accumulates=False,
            schedule=config.pipeline_schedule,
            recomputation=training and config.recomputation,
            weight_width=2 if config.precision == "16.16" else 4,
            slots=0,
            offloads=config.optimizer_state_offloading and chip.can_offload,
            percents=config.available_memory_proportion,
            capacity=chip.capacity,
            tiles=chip.tiles,
        )

    def recomputes(self, stage: int, stages: int) -> bool:
        return self.recomputation and stage < stages - 1

    def stash(self, span: Span, stage: int, stages: int) -> tuple[int, int]:
        """The bytes that wait for the backward pass, and those needed only while it runs."""
        if not self.training or span.flops == span.frozen_flops > 0:
            return 0, self.micro * span.live
        ahead = stages - 1 - stage
        depth = {"Grouped": 2 * ahead, "Interleaved": ahead, "Sequential": 0}[self.schedule]
        if self.recomputes(stage, stages):
            return self.micro * max(1, depth) * span.takes, self.micro * span.keeps
        if self.recomputation:  # The last stage goes backward at once.
            return 0, self.micro * span.keeps
        return self.micro * (depth + 1) * span.keeps, self.micro * span.live * bool(span.frozen)

    def on_one_ipu(self, spans: Sequence[tuple[int, Span]], stages: int) -> Memory:
        """`spans` are its stages, each with its number."""
        frozen = learned = statistics = layers = waiting = passing = scratch = largest = 0
        for stage, span in spans:
            learned, statistics = learned + span.learned, statistics + span.statistics
            waits, passes = self.stash(span, stage, stages)
            waiting, layers = waiting + waits, layers + span.layers
            passing = max(passing, passes) if self.schedule == "Sequential" else passing + passes
            scratch = max(scratch, self._scratch(span, stage, stages))
            largest, frozen = max(largest, span.largest), frozen + span.frozen
        # Beside a convolution's own space, a layer's two gradients pass through.
        scratch += 2 * self.micro * largest * self.training
        trained = learned * self.weight_width * self.training
        buffered = self.accumulates or stages > 1
        return Memory(
            weights=(learned + frozen) * self.weight_width + 4 * statistics,
            gradients=trained if buffered else 0,
            optimizer_state=0 if self.offloads and buffered else trained * self.slots,
            activations=waiting + passing,
            scratch=scratch,
            code=layers * self.tiles * _CODE_BYTES_PER_LAYER_AND_TILE,
        )

    def by_ipu(self, spans: Sequence[Span], mapping: Sequence[int]) -> list[Memory]:
        return [
            self.on_one_ipu([(n, s) for n, s in enumerate(spans) if mapping[n] == ipu], len(spans))
            for ipu in range(max(mapping) + 1)
        ]

    def _scratch(self, span: Span, stage: int, stages: int) -> int:
        """The working space of its largest convolution."""
        own = self.percents[2 * stage :] if len(self.percents) == 2 * stages else self.percents
        allowed = int(self.capacity * (own[0] if own else _SDK_PERCENT) / 100)
        factor = _SCRATCH_OVER_TENSORS["training" if self.training else "validation"]
        return min(allowed, factor * self.micro * span.product)


def fullest(memories: Sequence[Memory]) -> int:
    return max(memory.estimate for memory in memories)


def size_text(size: int) -> str:
    if size < MIB:
        return f"{size / 1024:,.0f} KiB" if size else "0"
    return f"{size / MIB:,.{int(size < 10 * MIB)}f} MiB"
