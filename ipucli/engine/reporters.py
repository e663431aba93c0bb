"""Passes a run's events on to wandb and to MLPerf's log."""

from __future__ import annotations

from pathlib import Path

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.engine import events
from ipucli.engine.installation import is_importable
from ipucli.planning.plan import Plan
from ipucli.reporting.metrics import RECORDS, EvalRecord
from ipucli.reporting.mlperf import MlperfLog
from ipucli.reporting.wandb import Wandb


def check_extras(plan: Plan) -> None:
    config = plan.config
    wanted = {("wandb", "wandb"): config.wandb, ("mlperf_logging", "mlperf"): config.mlperf_logging}
    for module, extra in (pair for pair in wanted if wanted[pair]):
        if not is_importable(module):
            hint = (
                f"install the {extra} extra, from ipucli's source folder: pip install '.[{extra}]'"
            )
            raise MachineError(f"{module.replace('_', '-')} is on, but is not installed", hint)


class Reporters:
    def __init__(self, plan: Plan, run_id: str, folder: Path | None, emit: events.Emit) -> None:
        def warn(message: str) -> None:
            emit(Finding("wandb-failed", Severity.WARNING, message, option="wandb"))

        config = plan.config
        self._mlperf = MlperfLog(plan, folder) if config.mlperf_logging and folder else None
        self._wandb = Wandb(config, run_id, folder, warn) if config.wandb else None

    def hear(self, event: events.Event) -> None:
        if self._mlperf and isinstance(event, events.Began):
            self._mlperf.begin()
        elif self._mlperf and isinstance(event, EvalRecord):
            self._mlperf.score(event)
        if self._wandb and isinstance(event, RECORDS):
            self._wandb.record(event)
        elif self._wandb and isinstance(event, events.Compiled):
            self._wandb.log({"Compilation Time": event.seconds})
        elif self._wandb and isinstance(event, events.Summary):
            self._wandb.log({"time_to_train": event.seconds / 60})

    def close(self, *, failed: bool) -> None:
        if self._mlperf:
            self._mlperf.close()
        if self._wandb:
            self._wandb.close(failed=failed)
