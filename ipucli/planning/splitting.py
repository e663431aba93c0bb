"""The best places to cut a model. Both searches are exact, by dynamic programming."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Callable, Optional, Sequence, Tuple

from ipucli.planning.memory import Costs, Sizing
from ipucli.planning.pipeline import Work

Cuts = Tuple[int, ...]
# The cost of (stage, start, stop), or None if neither it nor any longer stage may be.
StageCost = Callable[[int, int, int], Optional[int]]


def fastest_split(costs: Costs, sizing: Sizing, stages: int, cuts: Sequence[int]) -> Cuts | None:
    """One stage on each IPU: the slowest as fast as memory allows, and then the least sent."""
    edges = (0, *cuts, len(costs.layers))

    @lru_cache(maxsize=None)
    def reach(stage: int, start: int) -> int:
        """The furthest end within memory, which only grows with a stage."""
        low, high = start, len(costs.layers)
        while low < high:
            middle = (low + high + 1) // 2
            memory = sizing.on_one_ipu([(stage, costs.span(start, middle))], stages)
            low, high = (middle, high) if memory.estimate <= sizing.capacity else (low, middle - 1)
        return low

    factors = [
        Work.of(1, training=sizing.training, recomputes=sizing.recomputes(stage, stages)).time
        for stage in range(stages)
    ]

    def time(stage: int, start: int, stop: int) -> int | None:
        if stop > reach(stage, start):
            return None
        span = costs.span(start, stop)
        return factors[stage] * (span.flops - span.frozen_flops) + span.frozen_flops

    if not (fastest := _cheapest(edges, stages, time, max)):
        return None

    def sent(stage: int, start: int, stop: int) -> int | None:
        taken = time(stage, start, stop)
        return None if taken is None or taken > fastest[0] else costs.sent[stop]

    return (_cheapest(edges, stages, sent, operator.add) or fastest)[1]


def evenest_split(costs: Costs, sizing: Sizing, stages: int, cuts: Sequence[int]) -> Cuts | None:
    """One stage on each IPU: the fullest as empty as it can be."""

    def memory(stage: int, start: int, stop: int) -> int:
        return sizing.on_one_ipu([(stage, costs.span(start, stop))], stages).estimate

    best = _cheapest((0, *cuts, len(costs.layers)), stages, memory, max)
    return best[1] if best else None


def leanest_split(costs: Costs, stages: int, cuts: Sequence[int]) -> Cuts | None:
    """All stages on one IPU, recomputed: the least of all their inputs plus the largest stage."""
    edges = (0, *cuts, len(costs.layers))
    evenest = _cheapest(edges, stages, lambda _, start, stop: costs.span(start, stop).keeps, max)
    if not evenest:
        return None
    floor, starts = evenest[0], (0, *evenest[1])
    bound = floor + sum(costs.span(*ends).takes for ends in zip(starts, starts[1:]))
    # For each end, the beginnings that no other beats on both the sum and the largest.
    fronts: dict[int, list[tuple[int, int, Cuts]]] = {0: [(0, floor, ())]}
    for stage in range(stages):
        is_last = stage == stages - 1
        reached: dict[int, list[tuple[int, int, Cuts]]] = {}
        for start, front in fronts.items():
            for stop in edges[-1:] if is_last else edges[edges.index(start) + 1 : -1]:
                span = costs.span(start, stop)
                options = [
                    (total + span.takes * (not is_last), max(largest, span.keeps), (*path, stop))
                    for total, largest, path in front
                ]
                if not (options := [each for each in options if each[0] + each[1] <= bound]):
                    break
                reached.setdefault(stop, []).extend(options)
        fronts = {stop: _unbeaten(options) for stop, options in reached.items()}
    return min(fronts[edges[-1]], key=lambda each: each[0] + each[1])[2][:-1]


def _unbeaten(options: list[tuple[int, int, Cuts]]) -> list[tuple[int, int, Cuts]]:
    front: list[tuple[int, int, Cuts]] = []
    for option in sorted(options):
        if not front or option[1] < front[-1][1]:
            front.append(option)
    return front


def _cheapest(
    edges: Sequence[int], stages: int, cost: StageCost, combine: Callable[[int, int], int]
) -> tuple[int, Cuts] | None:
    """The least combined cost of stages that begin at `edges`, and its cuts."""
    best: dict[int, tuple[int, Cuts]] = {0: (0, ())}
    for stage in range(stages):
        reached: dict[int, tuple[int, Cuts]] = {}
        for first, (before, path) in best.items():
            ends = range(first + 1, len(edges) - 1) if stage < stages - 1 else [len(edges) - 1]
            for end in ends:
                if (own := cost(stage, edges[first], edges[end])) is None:
                    break
                total = combine(before, own)
                if end not in reached or total < reached[end][0]:
                    reached[end] = total, (*path, edges[end])
        best = reached
    return next(((total, path[:-1]) for total, path in best.values()), None)
