"""Opens a run's folder for training, and brings it back to its newest whole checkpoint."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Callable, Iterator, Mapping, NamedTuple

import numpy as np

from ipucli.checkpoints.config import stored_config
from ipucli.checkpoints.file import FORMAT_VERSION, Header, Memo, Progress, State, read_whole
from ipucli.checkpoints.lookup import Checkpoint, CheckpointFile, every_copy
from ipucli.cluster.group import ProcessGroup
from ipucli.config.options import OPTIONS, Config
from ipucli.config.writer import value_text
from ipucli.core.arrays import Array
from ipucli.core.deadlines import never
from ipucli.core.errors import CheckError, ConfigError, DamageError, Finding, MachineError, Severity
from ipucli.core.urls import is_url
from ipucli.datasets.own_pictures.hold_out import SeenPictures
from ipucli.planning.conditions import changes_mathematics
from ipucli.planning.plan import Plan
from ipucli.runs.files import METRICS_FILE
from ipucli.runs.folder import RunFolder, check_usable, is_first_in, new_folder
from ipucli.runs.metrics import (
    EvalRecord,
    Record,
    TargetRecord,
    as_json,
    from_json,
    keep_records,
    read_records,
    reason_to_stop,
    scores_among,
    write_records,
)
from ipucli.runs.mirror import Mirror, local_folder
from ipucli.runs.start import StartingPoint
from ipucli.storage.atomic import writing
from ipucli.storage.lock import FolderLock


class FolderRequest(NamedTuple):
    """`name` is what a new folder is called after. `force` resumes in spite of changed options.

    `data` is the fingerprint of the training pictures, if they are the user's own.
    """

    plan: Plan
    data: str = ""
    seen: SeenPictures = SeenPictures()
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
        newest = find_newest(path, group) if config.resume else None
        resumed, findings = _check_resuming(newest, request) if newest else (None, [])
        rank = group.rank if config.ckpt_all_instances else None
        folder = RunFolder(
            path, config, request.seen,
            is_writer=is_writer, rank=rank, lock=lock, mirror=mirror,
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
        needs_best = config.keep_checkpoint_max or config.early_stopping
        mirror.fetch(everything=bool(needs_best or config.checkpoint_input_dir or config.clean_dir))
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
    return _check_resuming(find_newest(local_folder(place), ProcessGroup()), request)[1]


def _check_resuming(
    newest: NewestCheckpoint, request: FolderRequest
) -> tuple[StartingPoint | None, list[Finding]]:
    """Raises an error if the checkpoint does not belong to this config."""
    plan, checkpoint, state = request.plan, newest.checkpoint, newest.state
    findings = [_damage_warning(f"{each.fault}; it is set aside") for each in newest.damaged]
    if not (checkpoint and checkpoint.header and state):
        return None, findings
    changes = changes_since(checkpoint, plan.config)
    if checkpoint.header.memo.data and request.data:  # The pictures tell more than their number.
        changes = [change for change in changes if change.option != "train-size"]
    findings += check_changes(changes, plan, force=request.force)
    findings += check_same_data(checkpoint.header, request.data, force=request.force)
    weights = checkpoint.fitted(state.weights, plan.graph, plan.config.model_title)
    state = State(weights, checkpoint.named_for(plan.graph, state.optimizer))
    _, progress, memo, _ = checkpoint.header
    return StartingPoint(state, progress.update, memo, checkpoint.path), findings


def _take_over(
    request: FolderRequest, folder: RunFolder, newest: NewestCheckpoint, group: ProcessGroup
) -> Iterator[Finding]:
    """Bring the folder back to its checkpoint. The records after that will be made again."""
    total, update = request.plan.training.steps.total_updates if request.plan.training else 0, 0
    own = read_records(folder.metrics)
    # The machine that has the checkpoint has the records that go with it.
    shared = group.gather([as_json(record) for record in own])[newest.owner]
    records = [record for record in map(from_json, shared) if record]
    last, scores = records[-1] if records else None, scores_among(records)
    is_complete = isinstance(last, TargetRecord) or (
        isinstance(last, EvalRecord)
        and (
            total in {score.update for score in scores}
            or bool(reason_to_stop(request.plan.config, scores))
        )
    )
    if newest.checkpoint:
        update = newest.checkpoint.update or 0
    elif group.agree(is_complete and folder.has_this_config and not newest.damaged):
        update = total  # It has finished, and kept no checkpoint.

    def stands(record: Record) -> bool:
        return not isinstance(record, TargetRecord) and (record.update or 0) <= update

    group.barrier()
    if folder.is_writer and own and not update:
        yield _set_records_aside(folder.metrics)
    elif folder.is_writer:
        if own != records:
            write_records(folder.metrics, records)
        keep_records(folder.metrics, stands)
    folder.take_over(request.plan.seed, update, newest.damaged)
    for score in filter(stands, scores):
        (folder.added_scores if score.added_later else folder.scores).append(score)
    yield from (_damage_warning(fault.message) for fault in folder.disown_damaged_best())


def _set_records_aside(path: Path) -> Finding:
    names = (path.with_name(f"{METRICS_FILE}.{number}") for number in range(1, 10**6))
    with writing(aside := next(name for name in names if not name.exists())):
        path.rename(aside)
    message = f"no checkpoint is left, so the run starts afresh; its records are in {aside}"
    return Finding("starts-afresh", Severity.WARNING, message)


def _damage_warning(message: str) -> Finding:
    return Finding("damaged-checkpoint", Severity.WARNING, message)


class NewestCheckpoint(NamedTuple):
    """The newest whole checkpoint, if there is one, and the newer ones that are not whole.

    `owner` is the first instance that has it on its disk.
    """

    checkpoint: Checkpoint | None
    state: State | None
    damaged: list[CheckpointFile]
    owner: int = 0


def find_newest(folder: Path, group: ProcessGroup) -> NewestCheckpoint:
    """Find the newest checkpoint that any instance can read, and send it to those that lack it."""
    found = _newest_here(folder)
    updates = group.gather(found.checkpoint.update if found.checkpoint else 0)
    if len(set(updates)) == 1:
        return found
    owner = updates.index(max(update or 0 for update in updates))
    checkpoint, state = found.checkpoint, found.state or State({}, {})
    mine = checkpoint and checkpoint.header and (str(checkpoint.path), *checkpoint.header)
    path, config, progress, memo, version = group.gather(mine)[owner]  # type: ignore[misc]
    state = State(*(_broadcast(arrays, owner, group) for arrays in state))
    return NewestCheckpoint(
        Checkpoint(Path(path), Header(config, Progress(*progress), Memo(*memo), version)),
        state,
        found.damaged,
        owner,
    )


def _newest_here(folder: Path) -> NewestCheckpoint:
    damaged: list[CheckpointFile] = []
    foreign = None
    # A file under another name is not ours to resume, to judge or to rename.
    for listed in (
        each for each in every_copy(folder)[::-1] if each.path.name.startswith("epoch_")
    ):
        try:
            if listed.is_as_written or listed.fault:
                header, state = read_whole(listed.path)
                return NewestCheckpoint(Checkpoint(listed.path, header), state, damaged)
            foreign = foreign if listed.progress else listed.path
        except DamageError as error:
            damaged.append(listed._replace(fault=error))
    if foreign:
        hint = "start from its weights with --init-from, in another checkpoint-output-dir"
        raise CheckError(f"{foreign} has only weights, so its run cannot be resumed", hint)
    return NewestCheckpoint(None, None, damaged)


def _broadcast(arrays: Mapping[str, Array], owner: int, group: ProcessGroup) -> dict[str, Array]:
    """Send the owner's arrays to all, as whole numbers added to zeros, which keeps every bit."""
    forms = group.gather([(name, a.shape, a.dtype.str) for name, a in arrays.items()])[owner]
    shared = {}
    for name, shape, dtype in forms:
        own = arrays[name] if group.rank == owner else np.zeros(shape, dtype)
        words = np.frombuffer(own.tobytes() + bytes(-own.nbytes % 4), np.int32)
        content = group.sum(words).tobytes()[: own.nbytes]
        shared[name] = np.frombuffer(content, dtype).reshape(shape)
    return shared


class OptionChange(NamedTuple):
    option: str
    was: object
    now: object

    def __str__(self) -> str:
        return f"{self.option} was {value_text(self.was)}, and is now {value_text(self.now)}"


def changes_since(checkpoint: Checkpoint, config: Config) -> list[OptionChange]:
    resolved = stored_config(checkpoint)
    if resolved.broken:
        raise ConfigError(resolved.findings)
    pairs = ((name, resolved.config.value(name), config.value(name)) for name in OPTIONS)
    return [
        OptionChange(*each) for each in pairs if each[1] != each[2] and OPTIONS[each[0]].compared
    ]


def check_changes(changes: list[OptionChange], plan: Plan, *, force: bool) -> Iterator[Finding]:
    """Report each change. One that alters the mathematics raises ConfigError, unless forced."""
    findings = []
    for change in changes:
        severity, message, hint = Severity.NOTE, str(change), None
        if changes_mathematics(OPTIONS[change.option], plan):
            severity = Severity.WARNING if force else Severity.ERROR
            message += ", which changes the mathematics"
            hint = f"set {change.option}: {value_text(change.was)}, or add --force"
        origin = plan.config.origin(change.option)
        finding = Finding("config-changed", severity, message, hint, change.option, origin)
        findings.append(finding._replace(hint=None) if force else finding)
    if any(finding.severity is Severity.ERROR for finding in findings):
        raise ConfigError(findings)
    return iter(findings)


def check_same_data(header: Header, now: str, *, force: bool) -> list[Finding]:
    """Compare the fingerprints of the training pictures and labels, where there are both."""
    if not (header.memo.data and now) or header.memo.data == now:
        return []
    message = "the training pictures or their classes have changed since the checkpoint"
    finding = Finding("config-changed", Severity.WARNING, message, None, "dataset-path")
    if not force:
        hint = "put them back as they were, or add --force"
        if header.version < FORMAT_VERSION:
            hint += "; an earlier release read masks too, so --keep-masks may be enough"
        raise ConfigError([finding._replace(severity=Severity.ERROR, hint=hint)])
    return [finding]


def check_same_arithmetic(before: Mapping[str, object], now: Mapping[str, object]) -> list[Finding]:
    """A CPU that adds in another order ends with other last bits."""
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    if not changed:
        return []
    changes = "; ".join(f"{name}: {before[name]} then, {now[name]} now" for name in changed)
    message = f"rounding may differ from that of a run that never stopped ({changes})"
    return [Finding("machine-changed", Severity.NOTE, message)]
