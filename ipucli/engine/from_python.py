"""Trains with nobody watching, and keeps what the run has to say for a Python caller."""

from __future__ import annotations

from typing import Any

from ipucli.config.layer import ConfigLayer
from ipucli.config.points import single_run
from ipucli.core.errors import Finding
from ipucli.engine import events
from ipucli.engine.prepare import Job, prepare_training, training_config
from ipucli.engine.run import StopFlag
from ipucli.engine.sweep import Sweep
from ipucli.engine.train import train
from ipucli.runs.metrics import RECORDS, as_json


def train_in_silence(flags: ConfigLayer, *, force: bool, tune_process: bool) -> dict[str, Any]:
    results: list[dict[str, Any]] = []

    def run(job: Job) -> int:
        results.append({**_empty(), "findings": [finding.record() for finding in job.findings]})
        train(job._replace(tune_process=tune_process), keep, StopFlag(), force=force)
        return 0

    def keep(event: events.Event) -> None:
        if isinstance(event, RECORDS):
            results[-1]["records"].append(as_json(event))
        elif isinstance(event, Finding):
            results[-1]["findings"].append(event.record())
        elif isinstance(event, events.FolderChosen):
            results[-1]["folder"] = str(event.path)

    resolved = training_config(flags)
    if single := single_run(resolved):
        run(prepare_training(single))
        return results[0]
    sweep = Sweep(resolved)
    points = [
        {
            "point": name,
            **(results.pop() if results else _empty()),
            "problem": error and error.message,
        }
        for name, _, error in sweep.run(run)
    ]
    return {**_empty(), "folder": sweep.place, "points": points}


def _empty() -> dict[str, Any]:
    return {"folder": None, "findings": [], "records": []}
