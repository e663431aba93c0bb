"""The names of the files in a run's folder."""

CONFIG_FILE = "config.yml"
METRICS_FILE = "metrics.jsonl"
LOCK_FILE = ".lock"


def checkpoint_name(epoch: float) -> str:
    return f"epoch_{epoch}.h5"
