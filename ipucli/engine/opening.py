"""Takes a run's folder: locks it, and finds out where in the run it is."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

from ipucli.checkpoints.folder import RunFolder, check_usable, new_folder
from ipucli.checkpoints.lock import FolderLock
from ipucli.checkpoints.mirror import Mirror, local_folder
from ipucli.checkpoints.names import METRICS_FILE
from ipucli.checkpoints.writers import is_first_in
from ipucli.config.writer import config_yaml
from ipucli.core.findings import Finding, Severity
from ipucli.core.kinds import is_url
from ipucli.engine import resuming
from ipucli.engine.job import Job
from ipucli.engine.resuming import Found, Start
from ipucli.reporting import metrics
from ipucli.reporting.metrics import EvalRecord, Record, SweepRecord
from ipucli.storage.atomic import writing


class Opened(NamedTuple):
    """`start` is None for a run that begins afresh, or that has finished and kept nothing."""

    folder: RunFolder
    start: Start | None
    scores: list[EvalRecord]
    findings: list[Finding]


def open_folder(job: Job, held: contextlib.ExitStack, *, force: bool) -> Opened:
    """Nothing in the folder changes unless the run may go on. `held` releases the lock."""
    config, group = job.plan.config, job.group
    chosen = config.checkpoint_output_dir
    chosen = chosen or group.agree(str(new_folder(job.name)) if group.rank == 0 else "")
    path = local_folder(chosen) if is_url(chosen) else Path(chosen)
    is_writer, lock, mirror = is_first_in(path, group), None, None
    if is_writer:
        lock = FolderLock(path)
        held.callback(lock.release)
    if is_url(chosen) and (is_writer or config.ckpt_all_instances):
        mirror = Mirror(chosen, path)
        if not config.resume:
            mirror.check_unused()
        elif is_writer:
            needs_all = (
                config.keep_checkpoint_max or config.checkpoint_input_dir or config.clean_dir
            )
            mirror.fetch(everything=bool(needs_all))
        if group.rank == 0:
            mirror.claim()
    check_usable(path, resume=config.resume)
    group.barrier()
    found = resuming.find_newest(path, group) if config.resume else None
    start, findings = _start_at(job, found, force=force) if found else (None, [])
    folder = RunFolder(
        path,
        config_yaml(config),
        config.keep_checkpoint_max,
        is_writer=is_writer,
        rank=group.rank if config.ckpt_all_instances else None,
        lock=lock,
        mirror=mirror if group.rank == 0 or config.ckpt_all_instances else None,
    )
    records = _take_over(job, folder, found, findings) if found else []
    return Opened(folder, start, [r for r in records if isinstance(r, EvalRecord)], findings)


def _start_at(job: Job, found: Found, *, force: bool) -> tuple[Start | None, list[Finding]]:
    plan, checkpoint, state = job.plan, found.checkpoint, found.state
    findings = [
        Finding("damaged-checkpoint", Severity.WARNING, f"{each.fault}; it is set aside")
        for each in found.damaged
    ]
    if not (checkpoint and checkpoint.header and state):
        return None, findings
    changes = resuming.changes_since(checkpoint, plan.config)
    findings += resuming.check_changes(changes, plan, on_ipu=job.backend.on_ipu, force=force)
    weights = checkpoint.fitted(state.weights, plan.graph, plan.config.model_name)
    _, progress, memo = checkpoint.header
    return Start(state._replace(weights=weights), progress.update, memo, checkpoint.path), findings


def _take_over(job: Job, folder: RunFolder, found: Found, findings: list[Finding]) -> list[Record]:
    """Returns the records that stand. Those after the checkpoint will be made again."""
    assert job.plan.training is not None
    total, update = job.plan.training.steps.total_updates, 0
    own = metrics.read_records(folder.metrics)
    # The machine that has the checkpoint has the records that go with it.
    shared = job.group.gather([metrics.as_json(record) for record in own])[found.owner]
    records = [record for record in map(metrics.from_json, shared) if record]
    last = records[-1] if records else None
    is_complete = isinstance(last, SweepRecord) or (
        isinstance(last, EvalRecord) and last.update == total
    )
    if found.checkpoint:
        update = found.checkpoint.update or 0
    elif job.group.agree(is_complete and folder.has_this_config and not found.damaged):
        update = total  # It has finished, and kept no checkpoint.

    def stands(record: Record) -> bool:
        return not isinstance(record, SweepRecord) and (record.update or 0) <= update

    job.group.barrier()
    if folder.is_writer and own and not update:
        names = (folder.path / f"{METRICS_FILE}.{number}" for number in range(1, 10**6))
        with writing(aside := next(name for name in names if not name.exists())):
            folder.metrics.rename(aside)
        message = f"no checkpoint is left, so the run starts afresh; its records are in {aside}"
        findings.append(Finding("starts-afresh", Severity.WARNING, message))
    elif folder.is_writer:
        if own != records:
            metrics.write_records(folder.metrics, records)
        metrics.keep_records(folder.metrics, stands)
    folder.take_over(job.plan.config.seed or 0, update, found.damaged)
    return [record for record in records if stands(record)]
