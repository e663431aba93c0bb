"""Where a run begins: at a checkpoint of its own, at another's weights, or at its seed's."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple

import numpy as np

from ipucli.checkpoints.file import Header, Progress, State, read_whole
from ipucli.checkpoints.lookup import Checkpoint, Listed, every_copy, open_checkpoint
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.cluster.group import ProcessGroup
from ipucli.config.layer import ConfigLayer
from ipucli.config.options import OPTIONS, Config
from ipucli.config.resolve import Resolver
from ipucli.config.writer import value_text
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, ConfigError, DamageError
from ipucli.core.findings import Finding, Severity
from ipucli.core.words import count, listing
from ipucli.engine.stored_config import stored_layer
from ipucli.models.initial_weights import initial_weights
from ipucli.planning.conditions import changes_mathematics
from ipucli.planning.plan import Plan
from ipucli.storage.remote import on_this_machine


class Start(NamedTuple):
    """`memo` is what the trainer noted in the checkpoint `path`."""

    state: State
    update: int = 0
    memo: Mapping[str, Any] = {}
    path: Path | None = None


class Found(NamedTuple):
    """The newest whole checkpoint, if there is one, and the newer ones that are not whole.

    `owner` is the first instance that has it on its disk.
    """

    checkpoint: Checkpoint | None
    state: State | None
    damaged: list[Listed]
    owner: int = 0


class Change(NamedTuple):
    option: str
    was: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.option} was {value_text(self.was)}, and is now {value_text(self.now)}"


def stored_seed(folder: Path) -> int | None:
    saved = [each.progress for each in every_copy(folder) if each.progress and each.is_as_written]
    with contextlib.suppress(OSError):  # Its checkpoints may still be at the run's URL.
        if not saved and (
            seed := re.search(r"^seed: (-?\d+)$", (folder / CONFIG_FILE).read_text(), re.M)
        ):
            return int(seed[1])
    return saved[-1].seed if saved else None


def find_newest(folder: Path, group: ProcessGroup) -> Found:
    """The newest that any instance can read. Those that lack it get it from one that has it."""
    found = _newest_here(folder)
    updates = group.gather(found.checkpoint.update if found.checkpoint else 0)
    if len(set(updates)) == 1:
        return found
    owner = updates.index(max(update or 0 for update in updates))
    checkpoint, state = found.checkpoint, found.state or State({}, {})
    mine = checkpoint and checkpoint.header and (str(checkpoint.path), *checkpoint.header)
    path, config, progress, memo = group.gather(mine)[owner]  # type: ignore[misc]
    state = State(*(_broadcast(arrays, owner, group) for arrays in state))
    return Found(
        Checkpoint(Path(path), Header(config, Progress(*progress), memo)),
        state,
        found.damaged,
        owner,
    )


def changes_since(checkpoint: Checkpoint, config: Config) -> list[Change]:
    resolved = Resolver(ConfigLayer(), base=[stored_layer(checkpoint)]).one()
    if resolved.broken:
        raise ConfigError(resolved.findings)
    pairs = ((name, resolved.config.value(name), config.value(name)) for name in OPTIONS)
    return [Change(*each) for each in pairs if each[1] != each[2] and OPTIONS[each[0]].compared]


def check_changes(
    changes: list[Change], plan: Plan, *, on_ipu: bool, force: bool
) -> Iterator[Finding]:
    """Raises ConfigError if one would change the mathematics, unless that is forced."""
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


def first_start(plan: Plan) -> tuple[Start, list[Finding]]:
    """The seed's weights, and over them the layers that `init-from` has whole."""
    config = plan.config
    weights = initial_weights(plan.graph, config.seed or 0)
    if not config.init_from:
        return Start(State(weights, {})), []
    checkpoint = open_checkpoint(on_this_machine(config.init_from, config.staging_time_limit))
    taken, left_out = checkpoint.layers_for(plan.graph, config.model_name)
    message = f"{count(len(taken), 'tensor')} come from {checkpoint.path}"
    if left_out:
        message += f"; it has nothing that fits {listing(left_out)}, which start afresh"
    note = Finding("initial-weights", Severity.NOTE, message, option="init-from")
    return Start(State({**weights, **taken}, {})), [note]


def _newest_here(folder: Path) -> Found:
    damaged: list[Listed] = []
    foreign = None
    # A file under another name is not ours to resume, to judge or to rename.
    for listed in (
        each for each in every_copy(folder)[::-1] if each.path.name.startswith("epoch_")
    ):
        try:
            if listed.is_as_written or listed.fault:
                header, state = read_whole(listed.path)
                return Found(Checkpoint(listed.path, header), state, damaged)
            foreign = foreign if listed.progress else listed.path
        except DamageError as error:
            damaged.append(listed._replace(fault=error))
    if foreign:
        hint = "start from its weights with --init-from, in another checkpoint-output-dir"
        raise CheckError(f"{foreign} has only weights, so its run cannot be resumed", hint)
    return Found(None, None, damaged)


def _broadcast(arrays: Mapping[str, Array], owner: int, group: ProcessGroup) -> dict[str, Array]:
    """As whole numbers added to zeros, which keeps every bit and needs only a sum."""
    forms = group.gather([(name, a.shape, a.dtype.str) for name, a in arrays.items()])[owner]
    shared = {}
    for name, shape, dtype in forms:
        own = arrays[name] if group.rank == owner else np.zeros(shape, dtype)
        words = np.frombuffer(own.tobytes() + bytes(-own.nbytes % 4), np.int32)
        content = group.sum(words).tobytes()[: own.nbytes]
        shared[name] = np.frombuffer(content, dtype).reshape(shape)
    return shared
