"""All that is checked before anything is compiled: the config, the installation and the data."""

from __future__ import annotations

import secrets
import time
from pathlib import Path
from typing import Callable, Mapping, NamedTuple

from ipucli.checkpoints.lookup import Checkpoint
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.cluster import mpi
from ipucli.cluster.group import Group
from ipucli.cluster.launch import Launch
from ipucli.config.layer import Layer
from ipucli.config.resolve import Resolved, Resolver
from ipucli.core.errors import CheckError, ConfigError
from ipucli.core.findings import Finding
from ipucli.core.kinds import INT32_MAX
from ipucli.datasets.catalogue import Split
from ipucli.datasets.images import Images
from ipucli.engine.backends import choice
from ipucli.engine.installation import find_installation
from ipucli.engine.job_data import load_data
from ipucli.engine.resuming import stored_seed
from ipucli.engine.stored_config import layer_for_scoring
from ipucli.planning.plan import Plan
from ipucli.planning.planner import Verdict, judge


class Job(NamedTuple):
    """A Plan that can run here. Its config has a seed, and the sizes that are on disk."""

    name: str
    source: str
    findings: tuple[Finding, ...]
    plan: Plan
    data: Mapping[Split, Images]
    group: Group
    backend: choice.Choice
    seed_was_drawn: bool
    began: float
    ignores: Callable[[Finding], bool]


def prepare_training(flags: Layer) -> Job:
    """A resumed run that names no config has its folder's."""
    resolved = Resolver(flags).one()
    config = resolved.config
    stored = Path(config.checkpoint_output_dir or "", CONFIG_FILE)
    if config.resume and config.checkpoint_output_dir and not resolved.name and stored.is_file():
        resolved = Resolver(flags).named(str(stored))
    return _prepare(resolved)


def prepare_evaluation(flags: Layer, checkpoint: Checkpoint) -> Job:
    resolved = _for_scoring(flags, checkpoint)
    job = _prepare(resolved)
    source = job.source if resolved.name else f"the config in {checkpoint.path}"
    return job._replace(source=source if checkpoint.header else job.source)


def plan_for_export(flags: Layer, checkpoint: Checkpoint) -> Plan:
    """It needs no data, and is always made on the host."""
    if fault := find_installation().host_fault():
        raise fault
    return _plan(judge(_for_scoring(flags, checkpoint).settled(backend="cpu"), Launch()))


def _for_scoring(flags: Layer, checkpoint: Checkpoint) -> Resolved:
    """The checkpoint's own config lies under the flags."""
    resolved = Resolver(flags, base=[layer_for_scoring(checkpoint, flags)]).one()
    named = all(resolved.config.is_set(name) for name in ("model-name", "dataset"))
    if not named and not resolved.broken:
        hint = "name them with --model-name and --dataset, or with --config"
        raise CheckError(f"{checkpoint.path} does not say which model and data it is for", hint)
    scoring = {"training": False, "validation": True, "checkpoint_output_dir": None}
    return resolved.settled(checkpoint_input_dir=str(checkpoint.path.parent), **scoring)


def _prepare(resolved: Resolved) -> Job:
    began, launch, installation = time.monotonic(), resolved.launch, find_installation()
    group = mpi.join(launch)
    backend = choice.choose(resolved.config, launch, installation)
    plan = _plan(judge(resolved, launch, host_by_default=not backend.on_ipu))
    choice.check_installed(plan, installation, on_ipu=backend.on_ipu)
    data = load_data(plan)
    if launch.poprun:  # Joined last, since popdist needs TensorFlow. poprun ends the others.
        group = choice.join_poprun(plan)

    known = next((seed for seed in group.gather(_known_seed(plan)) if seed is not None), None)
    seed = group.agree(secrets.randbelow(INT32_MAX) if known is None else known)
    settled = resolved.settled(**data.settles, seed=seed)
    verdict = judge(settled, launch, host_by_default=not backend.on_ipu)
    plan = _plan(verdict)
    _check_same_plan(plan, group)
    notes = (*data.notes, *choice.backend_notes(plan.config, on_ipu=backend.on_ipu))
    return Job(
        name=_name(resolved),
        source=resolved.source,
        findings=(*verdict.findings, *(note for note in notes if not resolved.ignores(note))),
        plan=plan,
        data=data.splits,
        group=group,
        backend=backend,
        seed_was_drawn=known is None,
        began=began,
        ignores=resolved.ignores,
    )


def _known_seed(plan: Plan) -> int | None:
    config = plan.config
    if config.seed is None and config.resume and config.checkpoint_output_dir:
        return stored_seed(Path(config.checkpoint_output_dir))
    return config.seed


def _plan(verdict: Verdict) -> Plan:
    if verdict.plan is None:
        raise ConfigError(verdict.findings)
    return verdict.plan


def _check_same_plan(plan: Plan, group: Group) -> None:
    """Machines can hold different files. Processes that count differently would wait for ever."""
    group.check_same("the model", plan.config.model_name)
    group.check_same("the batch", str(plan.batch))
    group.check_same("the number of training images", plan.dataset.train_size)
    group.check_same("the validation", repr(plan.validation))
    group.check_same("the schedule of events", repr(plan.training and plan.training.steps))


def _name(resolved: Resolved) -> str:
    """What a new folder is named after. Every run's own config is called config.yml."""
    stem = Path(resolved.name or "config").stem
    return resolved.config.model_name if stem == "config" else stem
