"""A running job's ties to the world: its folder, its listener and its stop flag."""

from __future__ import annotations

import contextlib
import tempfile
from pathlib import Path
from typing import Iterator

from ipucli.checkpoints.file import Header, Progress, State
from ipucli.checkpoints.folder import RunFolder, check_unused, new_folder
from ipucli.checkpoints.writers import is_first_in
from ipucli.config.writer import config_yaml
from ipucli.core.errors import DeviceError
from ipucli.engine.events import Emit, FolderChosen, Saved, StopFlag, StoppedError
from ipucli.engine.job import Job
from ipucli.reporting.metrics import EvalRecord, TrainRecord, append_record


class Session:
    """Until `open_folder`, it writes nothing. Every instance makes the same calls."""

    def __init__(self, job: Job, emit: Emit, stop: StopFlag) -> None:
        self.job, self.emit, self._stop = job, emit, stop
        self.folder: RunFolder | None = None
        self._config_text = config_yaml(job.plan.config)

    def open_folder(self) -> None:
        config, group = self.job.plan.config, self.job.group
        chosen = config.checkpoint_output_dir
        if not chosen:
            chosen = group.agree(str(new_folder(self.job.name)) if group.rank == 0 else "")
        path = Path(chosen)
        check_unused(path)
        self.folder = RunFolder(
            path,
            self._config_text,
            config.keep_checkpoint_max,
            is_writer=is_first_in(path, group),
            rank=group.rank if config.ckpt_all_instances else None,
        )
        self.emit(FolderChosen(path))

    def record(self, record: TrainRecord | EvalRecord, *, of_this_run: bool = True) -> None:
        if self.folder and self.folder.is_writer and of_this_run:
            append_record(self.folder.metrics, record)
        self.emit(record)

    def save(self, update: int, state: State) -> Path:
        plan = self.job.plan
        assert self.folder is not None
        assert plan.training is not None
        assert plan.config.seed is not None
        progress = Progress(plan.config.seed, update, plan.training.steps.epoch(update))
        path = self.folder.save(Header(self._config_text, progress), state)
        self.job.group.barrier()  # An instance that left now would have the writer killed.
        self.emit(Saved(path))
        return path

    def agreed_signal(self) -> int:
        """The signal that any instance has had, so that all stop at the same update."""
        return max(self.job.group.gather(self._stop.signal))

    def stop_if_asked(self, when: str) -> None:
        if signal := self.agreed_signal():
            raise StoppedError(signal, f"stopped {when}")

    @contextlib.contextmanager
    def keeping_device_errors(self) -> Iterator[None]:
        """A compiler's error runs to pages. They go into a file, which the hint then names."""
        try:
            yield
        except DeviceError as error:
            with contextlib.suppress(OSError):  # The error itself matters more than its copy.
                folder = self.folder.path if self.folder else Path(tempfile.mkdtemp("-ipucli"))
                path = folder / f"device-error-{self.job.group.rank}.txt"
                path.write_text(error.raw, encoding="utf-8")
                error.hint = "; ".join(filter(None, [error.hint, f"the whole error is in {path}"]))
            raise
