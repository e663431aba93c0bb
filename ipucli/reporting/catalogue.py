"""Every reporter, in the order in which they hear of an event."""

from __future__ import annotations

from ipucli.config.options import Config
from ipucli.reporting.mlperf import MlperfLog
from ipucli.reporting.reporter import MetricsFile, Reporter
from ipucli.reporting.tensorboard import TensorBoard
from ipucli.reporting.wandb import Wandb

REPORTERS: list[type[Reporter]] = [MetricsFile, MlperfLog, TensorBoard, Wandb]


def wanted_reporters(config: Config) -> list[type[Reporter]]:
    return [r for r in REPORTERS if not r.requirement or config.value(r.requirement.option)]
