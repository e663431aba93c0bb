"""Finds the checkpoint to resume from, and checks what has changed since it was written."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple

import numpy as np

from ipucli.checkpoints.file import Header, Progress, State, read_whole
from ipucli.checkpoints.lookup import Checkpoint, Listed, every_copy
from ipucli.checkpoints.mirror import local_folder
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.checkpoints.stored_config import stored_config
from ipucli.cluster.group import ProcessGroup
from ipucli.config.options import OPTIONS, Config
from ipucli.config.writer import value_text
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, ConfigError, DamageError
from ipucli.core.findings import Finding, Severity
from ipucli.planning.conditions import changes_mathematics
from ipucli.planning.plan import Plan


class NewestCheckpoint(NamedTuple):
    """The newest whole checkpoint, if there is one, and the newer ones that are not whole.

    `owner` is the first instance that has it on its disk.
    """

    checkpoint: Checkpoint | None
    state: State | None
    damaged: list[Listed]
    owner: int = 0


class OptionChange(NamedTuple):
    option: str
    was: object
    now: object

    def __str__(self) -> str:
        return f"{self.option} was {value_text(self.was)}, and is now {value_text(self.now)}"


def known_seed(plan: Plan) -> int | None:
    """The config's seed, or else that of the run that it resumes."""
    config = plan.config
    if config.seed is None and config.resume and config.checkpoint_output_dir:
        return stored_seed(local_folder(config.checkpoint_output_dir))
    return config.seed


def stored_seed(folder: Path) -> int | None:
    saved = [each.progress for each in every_copy(folder) if each.progress and each.is_as_written]
    with contextlib.suppress(OSError):  # Its checkpoints may still be at the run's URL.
        if not saved and (
            seed := re.search(r"^seed: (-?\d+)$", (folder / CONFIG_FILE).read_text(), re.M)
        ):
            return int(seed[1])
    return saved[-1].seed if saved else None


def find_newest(folder: Path, group: ProcessGroup) -> NewestCheckpoint:
    """Find the newest checkpoint that any instance can read, and send it to those that lack it."""
    found = _newest_here(folder)
    updates = group.gather(found.checkpoint.update if found.checkpoint else 0)
    if len(set(updates)) == 1:
        return found
    owner = updates.index(max(update or 0 for update in updates))
    checkpoint, state = found.checkpoint, found.state or State({}, {})
    mine = checkpoint and checkpoint.header and (str(checkpoint.path), *checkpoint.header)
    path, config, progress, memo = group.gather(mine)[owner]  # type: ignore[misc]
    state = State(*(_broadcast(arrays, owner, group) for arrays in state))
    return NewestCheckpoint(
        Checkpoint(Path(path), Header(config, Progress(*progress), memo)),
        state,
        found.damaged,
        owner,
    )


def changes_since(checkpoint: Checkpoint, config: Config) -> list[OptionChange]:
    resolved = stored_config(checkpoint)
    if resolved.broken:
        raise ConfigError(resolved.findings)
    pairs = ((name, resolved.config.value(name), config.value(name)) for name in OPTIONS)
    return [
        OptionChange(*each) for each in pairs if each[1] != each[2] and OPTIONS[each[0]].compared
    ]


def check_changes(
    changes: list[OptionChange], plan: Plan, *, on_ipu: bool, force: bool
) -> Iterator[Finding]:
    """Report each change. One that alters the mathematics raises ConfigError, unless forced."""
    findings = []
    for change in changes:
        severity, message, hint = Severity.NOTE, str(change), None
        if changes_mathematics(OPTIONS[change.option], plan, on_ipu=on_ipu):
            severity = Severity.WARNING if force else Severity.ERROR
            message += ", which changes the mathematics"
            hint = f"set {change.option}: {value_text(change.was)}, or add --force"
        origin = plan.config.origin(change.option)
        finding = Finding("config-changed", severity, message, hint, change.option, origin)
        findings.append(finding._replace(hint=None) if force else finding)
    if any(finding.severity is Severity.ERROR for finding in findings):
        raise ConfigError(findings)
    return iter(findings)


def check_same_data(
    stored: Mapping[str, object], now: Mapping[str, object], *, force: bool
) -> list[Finding]:
    """Compare the fingerprints of the training pictures and labels, if both memos have one."""
    if "data" not in stored or "data" not in now or stored["data"] == now["data"]:
        return []
    message = "the training pictures or their classes have changed since the checkpoint"
    finding = Finding("config-changed", Severity.WARNING, message, None, "dataset-path")
    if not force:
        hint = "put them back as they were, or add --force"
        raise ConfigError([finding._replace(severity=Severity.ERROR, hint=hint)])
    return [finding]


def check_same_arithmetic(memo: Mapping[str, Any], now: Mapping[str, object]) -> list[Finding]:
    """A CPU that adds in another order ends with other last bits."""
    before = memo.get("arithmetic", {})
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    if not changed:
        return []
    changes = "; ".join(f"{name}: {before[name]} then, {now[name]} now" for name in changed)
    message = f"rounding will differ from that of a run that never stopped ({changes})"
    return [Finding("machine-changed", Severity.NOTE, message)]


def _newest_here(folder: Path) -> NewestCheckpoint:
    damaged: list[Listed] = []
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
