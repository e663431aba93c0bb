"""Opens the SDK's strategy, in whose scope the trainer and the scorer build their models."""

from __future__ import annotations

import os

from ipucli.cluster.group import ProcessGroup
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.ipu.environment import executable_cache
from ipucli.engine.backends.ipu.scorer import IpuScorer
from ipucli.engine.backends.ipu.setup import open_device
from ipucli.engine.backends.ipu.trainer import IpuTrainer
from ipucli.planning.batch import Validation
from ipucli.planning.plan import Plan, Training


class IpuBackend:
    device, compiles = "ipu", True

    def __init__(self, plan: Plan, group: ProcessGroup) -> None:
        self._plan, self._group, self._device = plan, group, open_device(plan)
        self.description = f"ipu, with the executable cache in {executable_cache(os.environ)}"
        self.arithmetic: dict[str, object] = {}

    def trainer(self, training: Training, samples: Samples) -> IpuTrainer:
        return IpuTrainer(self._plan, training, samples, self._device, self._group)

    def scorer(self, validation: Validation, samples: Samples) -> IpuScorer:
        return IpuScorer(self._plan, validation, samples, self._device)
