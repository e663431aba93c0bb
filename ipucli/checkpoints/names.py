"""The names of the files in a run's folder."""

from __future__ import annotations

CONFIG_FILE = "config.yml"
METRICS_FILE = "metrics.jsonl"
TOKEN_FILE = ".token"


def checkpoint_name(epoch: float, update: int | None = None) -> str:
    """With the update where the plain name is taken, as after a forced change of the batch."""
    return f"epoch_{epoch}.h5" if update is None else f"epoch_{epoch}_update_{update}.h5"
