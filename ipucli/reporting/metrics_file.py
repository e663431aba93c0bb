"""Appends a run's own records to `metrics.jsonl` in its folder."""

from __future__ import annotations

from ipucli.checkpoints.folder import RunFolder
from ipucli.checkpoints.metrics import Record
from ipucli.reporting.reporter import ReportedRun, Reporter


class MetricsFile(Reporter):
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    @classmethod
    def open(cls, run: ReportedRun) -> MetricsFile | None:
        return cls(run.folder) if run.folder and run.folder.is_writer else None

    def record(self, record: Record) -> None:
        if self._folder.owns(record):
            self._folder.append(record)
