"""The records of `metrics.jsonl`, which `train` and `eval` also print."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

from ipucli.storage.atomic import writing


class TrainRecord(NamedTuple):
    """Means since the record before. `update` counts finished updates; `lr` is the last one's."""

    update: int
    epoch: float
    loss: float
    accuracy: float
    lr: float
    samples_per_second: float


class EvalRecord(NamedTuple):
    """`update` and `epoch` are None where a checkpoint does not say."""

    update: int | None
    epoch: float | None
    loss: float
    accuracy: float
    samples: int
    checkpoint: str | None


def as_json(record: TrainRecord | EvalRecord) -> dict[str, Any]:
    return {"event": "train" if isinstance(record, TrainRecord) else "eval", **record._asdict()}


def append_record(path: Path, record: TrainRecord | EvalRecord) -> None:
    # Opened for each record, so that nothing waits in a buffer when the job is killed.
    with writing(path), path.open("a") as file:
        file.write(json.dumps(as_json(record)) + "\n")
