"""A model cut into stages, and the IPUs that they take."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ipucli.models.graph import INPUT
from ipucli.planning.memory import Costs, Memory, Sizing, Span
from ipucli.planning.timeline import Timeline, Work


class Stage(NamedTuple):
    """`stashes` and `sends` are in bytes, for whole micro batches."""

    ipu: int
    layers: tuple[str, ...]
    parameters: int
    flops: int
    stashes: int
    sends: int

    @property
    def first_layer(self) -> str:
        return self.layers[0] if self.layers else INPUT


class Placement(NamedTuple):
    """One replica of training or of validation. Each split names the first layer of a stage.

    `depth` is the number of micro batches after which the pipeline drains.
    """

    costs: Costs
    splits: tuple[str, ...]
    mapping: tuple[int, ...]
    sizing: Sizing
    depth: int

    @property
    def spans(self) -> list[Span]:
        return self.costs.spans(self.splits)

    @property
    def stages(self) -> list[Stage]:
        stages, first = [], 0
        for number, (ipu, span) in enumerate(zip(self.mapping, self.spans)):
            names = tuple(layer.name for layer in self.costs.layers[first : first + span.layers])
            stashes = sum(self.sizing.stash(span, number, len(self.mapping)))
            parameters, sends = span.parameters, span.sends * self.sizing.micro
            stages.append(Stage(ipu, names, parameters, span.flops, stashes, sends))
            first += span.layers
        return stages

    @property
    def memory(self) -> list[Memory]:
        return self.sizing.by_ipu(self.spans, self.mapping)

    @property
    def timeline(self) -> Timeline:
        sizing, stages = self.sizing, len(self.mapping)
        work = [
            Work.of(
                span.flops,
                span.frozen_flops,
                training=sizing.training,
                recomputes=sizing.recomputes(n, stages),
            )
            for n, span in enumerate(self.spans)
        ]
        return Timeline(sizing.schedule, work, self.mapping)

    def resized(self, **sizing: object) -> Placement:
        return self._replace(sizing=self.sizing._replace(**sizing))  # type: ignore[arg-type]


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
