"""Memory on each IPU of a replica. docs/planning.md gives the method and its assumptions."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ipucli.cluster.chips import CHIPS
from ipucli.config.options import Config
from ipucli.planning.costs import Span

MIB = 2**20
_SDK_PERCENT = 60
# These two are fitted, so that published recipes are within memory and nearly fill it.
_CODE_BYTES_PER_LAYER_AND_TILE = 810
_SCRATCH_OVER_TENSORS = {"training": 12, "validation": 2}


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
