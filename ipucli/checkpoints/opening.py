"""Opens a run's folder for training: locks it, and finds out where the run had got to."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Callable, Iterator, Mapping, NamedTuple

from ipucli.checkpoints import metrics, resuming
from ipucli.checkpoints.early_stopping import reason_to_stop
from ipucli.checkpoints.file import State
from ipucli.checkpoints.folder import RunFolder, check_usable, new_folder
from ipucli.checkpoints.metrics import EvalRecord, Record, SweepRecord
from ipucli.checkpoints.mirror import Mirror, local_folder
from ipucli.checkpoints.names import METRICS_FILE
from ipucli.checkpoints.resuming import NewestCheckpoint
from ipucli.checkpoints.starting import StartingPoint
from ipucli.checkpoints.writers import is_first_in
from ipucli.cluster.group import ProcessGroup
from ipucli.config.writer import config_yaml
from ipucli.core.deadlines import never
from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.kinds import is_url
from ipucli.planning.plan import Plan
from ipucli.storage.atomic import writing
from ipucli.storage.lock import FolderLock


class FolderRequest(NamedTuple):
    """`name` is what a new folder is called after. `force` resumes in spite of changed options."""

    plan: Plan
    total_updates: int
    data_memo: Mapping[str, object]
    on_ipu: bool
    name: str = ""
    force: bool = False
    is_stopping: Callable[[], bool] = never


class OpenFolder(NamedTuple):
    """`resumed` is None for a run that begins afresh, or that has finished and kept nothing."""

    folder: RunFolder
    resumed: StartingPoint | None
    findings: list[Finding]


@contextlib.contextmanager
def open_folder(
    request: FolderRequest, group: ProcessGroup, warn: Callable[[Finding], None]
) -> Iterator[OpenFolder]:
    """Hold the folder's lock, and on leaving, upload what the run's URL lacks.

    Nothing in the folder changes unless the run may go on. All instances must call this together.
    """
    config = request.plan.config
    place = config.checkpoint_output_dir
    place = place or group.agree(str(new_folder(request.name)) if group.rank == 0 else "")
    path = local_folder(place)
    is_writer = is_first_in(path, group)
    lock = FolderLock(path) if is_writer else None
    try:
        mirror = _open_mirror(place, request, group, is_writer=is_writer)
        check_usable(path, resume=config.resume)
        group.barrier()
        newest = resuming.find_newest(path, group) if config.resume else None
        resumed, findings = _check_resuming(newest, request) if newest else (None, [])
        rank = group.rank if config.ckpt_all_instances else None
        folder = RunFolder(
            path, config_yaml(config), config.keep_checkpoint_max,
            is_writer=is_writer, rank=rank, lock=lock, mirror=mirror,
            keeps_lowest_loss=config.early_stopping_metric == "loss",
        )  # fmt: skip
        if newest:
            findings += _take_over(request, folder, newest, group)
        with _uploading_at_the_end(folder, warn):
            yield OpenFolder(folder, resumed, findings)
    finally:
        if lock:
            lock.release()


def upload_warning(fault: MachineError) -> Finding:
    message = f"{fault.message}; the files stay here until they are sent"
    return Finding("upload-failed", Severity.WARNING, message, fault.hint)


@contextlib.contextmanager
def _uploading_at_the_end(folder: RunFolder, warn: Callable[[Finding], None]) -> Iterator[None]:
    try:
        yield
    except BaseException:  # The run's own error is the one to end with.
        if fault := folder.upload():
            warn(upload_warning(fault))
        raise
    if fault := folder.upload():
        hint = f"the run is whole in {folder.path}; --resume sends it once the URL works"
        raise MachineError(fault.message, hint)


def _open_mirror(
    place: str, request: FolderRequest, group: ProcessGroup, *, is_writer: bool
) -> Mirror | None:
    """Fetch what resuming needs from the run's URL. Only an instance that uploads gets a Mirror."""
    config = request.plan.config
    if not (is_url(place) and (is_writer or config.ckpt_all_instances)):
        return None
    mirror = Mirror(place, local_folder(place), is_stopping=request.is_stopping)
    if not config.resume:
        mirror.check_unused()
    elif is_writer:
        needs_all = config.keep_checkpoint_max or config.checkpoint_input_dir or config.clean_dir
        mirror.fetch(everything=bool(needs_all))
    if group.rank == 0:
        mirror.claim()
    return mirror if group.rank == 0 or config.ckpt_all_instances else None


def check_folder(request: FolderRequest) -> list[Finding]:
    """Refuse what `open_folder` would, and change nothing. Checkpoints at a URL are not fetched."""
    config = request.plan.config
    if not (place := config.checkpoint_output_dir):
        return []
    if is_url(place) and not config.resume:
        Mirror(place, local_folder(place)).check_unused()
    check_usable(local_folder(place), resume=config.resume)
    if not config.resume:
        return []
    return _check_resuming(resuming.find_newest(local_folder(place), ProcessGroup()), request)[1]


def _check_resuming(
    newest: NewestCheckpoint, request: FolderRequest
) -> tuple[StartingPoint | None, list[Finding]]:
    """Raises an error if the checkpoint does not belong to this config."""
    plan, checkpoint, state = request.plan, newest.checkpoint, newest.state
    findings = [_damage_warning(f"{each.fault}; it is set aside") for each in newest.damaged]
    if not (checkpoint and checkpoint.header and state):
        return None, findings
    changes = resuming.changes_since(checkpoint, plan.config)
    findings += resuming.check_changes(changes, plan, on_ipu=request.on_ipu, force=request.force)
    findings += resuming.check_same_data(
        checkpoint.header.memo, request.data_memo, force=request.force
    )
    weights = checkpoint.fitted(state.weights, plan.graph, plan.config.model_label)
    state = State(weights, plan.graph.with_current_names(state.optimizer))
    _, progress, memo = checkpoint.header
    return StartingPoint(state, progress.update, memo, checkpoint.path), findings


def _take_over(
    request: FolderRequest, folder: RunFolder, newest: NewestCheckpoint, group: ProcessGroup
) -> Iterator[Finding]:
    """Bring the folder back to its checkpoint. The records after that will be made again."""
    total, update = request.total_updates, 0
    own = metrics.read_records(folder.metrics)
    # The machine that has the checkpoint has the records that go with it.
    shared = group.gather([metrics.as_json(record) for record in own])[newest.owner]
    records = [record for record in map(metrics.from_json, shared) if record]
    last = records[-1] if records else None
    scores = [record for record in records if isinstance(record, EvalRecord)]
    is_complete = isinstance(last, SweepRecord) or (
        isinstance(last, EvalRecord)
        and (last.update == total or bool(reason_to_stop(request.plan.config, scores)))
    )
    if newest.checkpoint:
        update = newest.checkpoint.update or 0
    elif group.agree(is_complete and folder.has_this_config and not newest.damaged):
        update = total  # It has finished, and kept no checkpoint.

    def stands(record: Record) -> bool:
        return not isinstance(record, SweepRecord) and (record.update or 0) <= update

    group.barrier()
    if folder.is_writer and own and not update:
        yield _set_records_aside(folder.metrics)
    elif folder.is_writer:
        if own != records:
            metrics.write_records(folder.metrics, records)
        metrics.keep_records(folder.metrics, stands)
    folder.take_over(request.plan.seed, update, newest.damaged)
    folder.scores += filter(stands, scores)
    yield from (_damage_warning(fault.message) for fault in folder.disown_damaged_best())


def _set_records_aside(path: Path) -> Finding:
    names = (path.with_name(f"{METRICS_FILE}.{number}") for number in range(1, 10**6))
    with writing(aside := next(name for name in names if not name.exists())):
        path.rename(aside)
    message = f"no checkpoint is left, so the run starts afresh; its records are in {aside}"
    return Finding("starts-afresh", Severity.WARNING, message)


def _damage_warning(message: str) -> Finding:
    return Finding("damaged-checkpoint", Severity.WARNING, message)
