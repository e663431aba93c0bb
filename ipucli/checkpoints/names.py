"""The names of the files in a run's folder."""

from __future__ import annotations

import re
from pathlib import Path

CONFIG_FILE = "config.yml"
METRICS_FILE = "metrics.jsonl"
FAILURE_FILE = "failure.txt"
# In the folder above those of a sweep's points.
SWEEP_FILE = "sweep.yml"
TOKEN_FILE = ".token"
CONFIG_HEADING = "# The effective config of this run, written by ipucli.\n"
_EPOCH_IN_NAME = re.compile(r"epoch_([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)")


def checkpoint_name(epoch: float, update: int | None = None) -> str:
    """With the update where the plain name is taken, as after a forced change of the batch."""
    return f"epoch_{epoch}.h5" if update is None else f"epoch_{epoch}_update_{update}.h5"


def is_checkpoint_name(name: str, epoch: float, update: int) -> bool:
    """Whether ipucli gives this name to the checkpoint of that epoch and update."""
    return name in (checkpoint_name(epoch), checkpoint_name(epoch, update))


def epoch_in_name(path: Path) -> float | None:
    match = _EPOCH_IN_NAME.search(path.name)
    return float(match.group(1)) if match else None
