"""A running job's ties to the world: its folder, its listener and its stop flag."""

from __future__ import annotations

from pathlib import Path

from ipucli.checkpoints.file import Header, Progress, State
from ipucli.checkpoints.folder import METRICS_FILE, RunFolder, check_unused, new_folder
from ipucli.config.writer import config_yaml
from ipucli.engine.events import Emit, FolderChosen, Saved, StopFlag, StoppedError
from ipucli.engine.job import Job
from ipucli.reporting.metrics import EvalRecord, TrainRecord, append_record


class Session:
    """Until `open_folder`, it writes nothing."""

    def __init__(self, job: Job, emit: Emit, stop: StopFlag) -> None:
        self.job, self.emit, self._stop = job, emit, stop
        self.folder: RunFolder | None = None
        self._config_text = config_yaml(job.plan.config)

    def open_folder(self) -> None:
        config = self.job.plan.config
        path = Path(config.checkpoint_output_dir or new_folder(self.job.name))
        check_unused(path)
        self.folder = RunFolder(path, self._config_text, config.keep_checkpoint_max)
        self.emit(FolderChosen(path))

    def record(self, record: TrainRecord | EvalRecord) -> None:
        if self.folder:
            append_record(self.folder.path / METRICS_FILE, record)
        self.emit(record)

    def save(self, update: int, state: State) -> Path:
        plan = self.job.plan
        assert self.folder is not None
        assert plan.training is not None
        assert plan.config.seed is not None
        progress = Progress(plan.config.seed, update, plan.training.steps.epoch(update))
        path = self.folder.save(Header(self._config_text, progress), state)
        self.emit(Saved(path))
        return path

    def agreed_signal(self) -> int:
        """The signal that any instance has had, so that all stop at the same update."""
        return max(self.job.group.gather(self._stop.signal))

    def stop_if_asked(self, when: str) -> None:
        if signal := self.agreed_signal():
            raise StoppedError(signal, f"stopped {when}")
