"""A run in Weights & Biases, under the keys of Graphcore's application."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from ipucli.config.options import Config
from ipucli.config.writer import config_record
from ipucli.reporting.metrics import EvalRecord, Record, TrainRecord

_PROJECT = "tf2-resnet50"
_MOST_SECONDS = 60


class Wandb:
    """After its first failure it says so through `warn`, and does nothing more."""

    def __init__(
        self, config: Config, run_id: str, folder: Path | None, warn: Callable[[str], None]
    ) -> None:
        self._warn = warn
        self._run: Any = None
        with self._surviving():
            import wandb

            when = time.strftime("%Y%m%d-%H%M%S")
            # An agent has chosen the project and the run, and needs both kept.
            is_swept = "WANDB_SWEEP_ID" in os.environ
            project = config.wandb_project or os.environ.get("WANDB_PROJECT", _PROJECT)
            self._run = wandb.init(
                id=None if is_swept else run_id,
                resume=None if is_swept else "allow",
                project=None if is_swept else project,
                entity=config.wandb_entity,
                name=config.wandb_run_name or f"{config.model_name}-{config.dataset}-{when}",
                tags=list(config.wandb_tags or ()),
                dir=None if "WANDB_DIR" in os.environ else folder,
                settings=wandb.Settings(console="off", quiet=True, init_timeout=_MOST_SECONDS),
            )
            self._run.config.update(config_record(config), allow_val_change=True)
            # Not wandb's own step, which may never go back, as a resumed run does.
            self._run.define_metric("*", step_metric="update")

    def record(self, record: Record) -> None:
        if isinstance(record, TrainRecord):
            own = {"loss": record.loss, "training_accuracy": record.accuracy, "lr": record.lr}
            own.update(record.extras, throughput=record.samples_per_second)
        elif isinstance(record, EvalRecord):
            own = {"validation_accuracy": record.accuracy, "validation_loss": record.loss}
        else:
            self.log(record._asdict())
            return
        self.log({**own, "epoch": record.epoch, "update": record.update})

    def log(self, values: Mapping[str, Any]) -> None:
        with self._surviving():
            if self._run:
                self._run.log({key: value for key, value in values.items() if value is not None})

    def close(self, *, failed: bool) -> None:
        with self._surviving():
            if self._run:
                self._run.finish(exit_code=int(failed))

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever it is, it is not worth a run.
            self._run = None
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            self._warn(f"wandb failed, and the run goes on without it: {cause}")
