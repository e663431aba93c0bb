"""One update of a pipeline, simulated as the SDK schedules it. Time is in FLOPs of one image.

The stages form a list, forward and then backward. The IPUs move in step: a micro batch is at
place p of the list p ticks after it starts, and each tick lasts as long as its busiest IPU.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple, Sequence

BACKWARD_OVER_FORWARD = 2


class Work(NamedTuple):
    """What one micro batch costs in one stage."""

    forward: int
    backward: int

    @classmethod
    def of(cls, flops: int, frozen: int = 0, *, training: bool, recomputes: bool) -> Work:
        # The SDK recomputes in the forward slot.
        trained = flops - frozen
        return cls(flops + trained * recomputes, trained * BACKWARD_OVER_FORWARD * training)

    @property
    def time(self) -> int:
        return self.forward + self.backward


class Turn(NamedTuple):
    ipu: int
    micro_batch: int
    is_backward: bool
    start: int
    end: int


class Timeline(NamedTuple):
    schedule: str
    work: Sequence[Work]
    mapping: Sequence[int]

    @property
    def slowest_stage(self) -> int:
        return max(range(len(self.work)), key=lambda stage: self.work[stage].time)

    def tasks(self, micro_batches: int) -> Iterator[Turn]:
        places = [(ipu, False, work.forward) for ipu, work in zip(self.mapping, self.work)]
        gap = 1
        if any(work.backward for work in self.work):
            places += [(ipu, True, w.backward) for ipu, w in zip(self.mapping, self.work)][::-1]
            gap = 2 if self.schedule == "Interleaved" else 1
        gap, now = len(places) if self.schedule == "Sequential" else gap, 0
        for tick in range(gap * (micro_batches - 1) + len(places)):
            free = dict.fromkeys(self.mapping, now)
            for place in range(tick % gap, min(tick + 1, len(places)), gap):
                ipu, is_backward, cost = places[place]
                if (number := (tick - place) // gap) < micro_batches:
                    yield Turn(ipu, number, is_backward, free[ipu], free[ipu] + cost)
                    free[ipu] += cost
            now = max(free.values())

    def duration(self, micro_batches: int) -> int:
        """Once the pipeline is full, each further micro batch adds the same."""
        full = 1 if self.schedule == "Sequential" else 2 * len(self.work)
        if micro_batches <= full + 1:
            return max(task.end for task in self.tasks(micro_batches))
        first, second = self.duration(full), self.duration(full + 1)
        return first + (micro_batches - full) * (second - first)

    def utilisation(self, micro_batches: int) -> float:
        """The share of the time in which the IPUs that have a stage compute."""
        busy = micro_batches * sum(work.time for work in self.work)
        return busy / (self.duration(micro_batches) * len(set(self.mapping)))

    def with_equal_stages(self) -> Timeline:
        trains = any(work.backward for work in self.work)
        return self._replace(work=[Work.of(1, training=trains, recomputes=False)] * len(self.work))
