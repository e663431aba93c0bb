"""Every update's rate as CSV or JSON, a piece at a time: a run can have billions."""

from __future__ import annotations

import json
from typing import Iterator, Sequence

from ipucli.core.text import csv_row
from ipucli.planning.plan import Training

from .schedule import Line

_PIECE = 10_000


def json_pieces(record: dict[str, object], training: Training | None) -> Iterator[str]:
    if training is None:
        yield json.dumps({**record, "lr": None}) + "\n"
        return
    yield json.dumps(record)[:-1] + ', "lr": ['
    for updates in _pieces(training):
        yield ", " * bool(updates[0]) + json.dumps([*map(training.curve.rate, updates)])[1:-1]
    yield "]}\n"


def csv_pieces(lines: Sequence[Line]) -> Iterator[str]:
    has_run = any(line.used for line in lines)
    yield "config,update,epoch,lr" + ",used" * has_run + "\n"
    for name, training, records in lines:
        cell, rate, epoch = csv_row([name]).rstrip("\n"), training.curve.rate, training.steps.epoch
        used, unused = {record.update - 1: f",{record.lr}" for record in records}, "," * has_run
        for updates in _pieces(training):
            yield "".join(
                f"{cell},{t},{epoch(t)},{rate(t)}{used.get(t, unused)}\n" for t in updates
            )


def _pieces(training: Training) -> Iterator[range]:
    every = range(training.steps.total_updates)
    return (every[start : start + _PIECE] for start in every[::_PIECE])
