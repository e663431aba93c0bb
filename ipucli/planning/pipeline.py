"""A model cut into stages, and the IPUs that they take."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ipucli.models.graph import INPUT, Graph, Layer


class Stage(NamedTuple):
    ipu: int
    layers: tuple[Layer, ...]

    @property
    def first_layer(self) -> str:
        return self.layers[0].name if self.layers else INPUT

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def flops(self) -> int:
        return sum(layer.flops for layer in self.layers)


def cut(graph: Graph, splits: Sequence[str], mapping: Sequence[int]) -> tuple[Stage, ...]:
    """Each split names the first layer of the next stage."""
    names = [layer.name for layer in graph.layers]
    edges = [0, *(names.index(split) for split in splits), len(names)]
    return tuple(
        Stage(ipu, graph.layers[first:end]) for ipu, first, end in zip(mapping, edges, edges[1:])
    )


def power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def depth_multiple(schedule: str, mapping: Sequence[int], *, training: bool) -> int:
    """The compiler wants the micro batches in flight to be a multiple of this."""
    positions = [*mapping, *reversed(mapping)] if training else list(mapping)
    if schedule == "Sequential":
        return 1
    if schedule == "Grouped":
        return len(positions)
    # Interleaved overlaps those rotations of the list that never want one IPU at once.
    overlapping: list[list[int]] = []
    for shift in range(len(positions)):
        rotation = positions[shift:] + positions[:shift]
        if all(mine != theirs for other in overlapping for mine, theirs in zip(rotation, other)):
            overlapping.append(rotation)
    return len(overlapping)
