"""The few updates that show a curve's shape, however long the run."""

from __future__ import annotations

from ipucli.schedules.curve import Curve


def outline(curve: Curve, total_updates: int, pieces: int) -> list[int]:
    """Evenly spaced updates, both sides of every corner, and a wave's turns in each piece."""
    stride = -(-total_updates // pieces)
    updates = {total_updates - 1}
    for start in range(0, total_updates, stride):
        turns = curve.turns(start, min(start + stride, total_updates))
        updates.update([start, *turns, *(turn - 1 for turn in turns if turn)])
    return sorted(updates)
