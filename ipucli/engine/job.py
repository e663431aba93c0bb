"""All that is checked before anything is compiled: the config, the installation and the data."""

from __future__ import annotations

import secrets
import time
from pathlib import Path
from typing import Callable, Mapping, NamedTuple

from ipucli.checkpoints.lookup import Checkpoint, every_copy, open_checkpoint
from ipucli.checkpoints.mirror import Mirror, local_folder
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.cluster import mpi
from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.launch import Launch
from ipucli.config.layer import ConfigLayer
from ipucli.config.resolve import Resolved, Resolver
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, ConfigError
from ipucli.core.findings import Finding
from ipucli.core.kinds import INT32_MAX, is_url
from ipucli.datasets.catalogue import Split
from ipucli.datasets.samples import Samples
from ipucli.engine.backends import choice
from ipucli.engine.backends.ipu.environment import set_poplar_flags
from ipucli.engine.installation import find_installation
from ipucli.engine.job_data import load_data
from ipucli.engine.reporters import check_extras
from ipucli.engine.resuming import stored_seed
from ipucli.engine.stored_config import layer_for_scoring, stored_layer
from ipucli.planning.plan import Plan
from ipucli.planning.planner import Verdict, judge
from ipucli.storage.cache import OnProgress, silently
from ipucli.storage.remote import on_this_machine


class Job(NamedTuple):
    """A Plan that can run here. Its config has a seed, and the sizes that are on disk."""

    name: str
    source: str
    findings: tuple[Finding, ...]
    plan: Plan
    data: Mapping[Split, Samples]
    group: ProcessGroup
    backend: choice.Choice
    seed_was_drawn: bool
    began: float
    ignores: Callable[[Finding], bool]


def prepare_training(flags: ConfigLayer, progress: OnProgress = silently) -> Job:
    """A resumed run that names no config has its folder's."""
    resolved = Resolver(flags).one()
    config = resolved.config
    if config.resume and config.checkpoint_output_dir:
        stored = _resumed_folder(config.checkpoint_output_dir) / CONFIG_FILE
        if is_url(config.checkpoint_output_dir):
            Mirror(config.checkpoint_output_dir, stored.parent).fetch_config()
        if not resolved.name:
            resolved = _with_stored_config(resolved, flags, stored)
    return _prepare(resolved, progress)


def _with_stored_config(resolved: Resolved, flags: ConfigLayer, file: Path) -> Resolved:
    if file.is_file() and file.stat().st_size:
        return Resolver(flags).named(str(file))
    if own := [each.path for each in every_copy(file.parent) if each.is_as_written]:
        return Resolver(flags, base=[stored_layer(open_checkpoint(own[-1]))]).one()
    if not any(
        map(resolved.config.is_set, ("model-name", "dataset", "dataset-path", "synthetic-data"))
    ):
        hint = "check the path; or add --config NAME to start a run there"
        raise CheckError(f"{resolved.config.checkpoint_output_dir} holds no run to resume", hint)
    return resolved


def prepare_evaluation(
    flags: ConfigLayer, checkpoint: Checkpoint, progress: OnProgress = silently
) -> Job:
    resolved = _for_scoring(flags, checkpoint)
    job = _prepare(resolved, progress)
    source = job.source if resolved.name else f"the config in {checkpoint.path}"
    return job._replace(source=source if checkpoint.header else job.source)


def open_for_host(path: str, flags: ConfigLayer) -> tuple[Plan, dict[str, Array], Checkpoint]:
    """A checkpoint's plan and weights, for a use that needs no data and no IPU."""
    if fault := find_installation().host_fault():
        raise fault
    checkpoint = open_checkpoint(on_this_machine(path))
    plan = _plan(judge(_for_scoring(flags, checkpoint).settled(backend="cpu"), Launch()))
    return plan, checkpoint.weights_for(plan.graph, plan.config.model_name), checkpoint


def _for_scoring(flags: ConfigLayer, checkpoint: Checkpoint) -> Resolved:
    """The checkpoint's own config lies under the flags."""
    resolved = Resolver(flags, base=[layer_for_scoring(checkpoint, flags)]).one()
    named = all(resolved.config.is_set(name) for name in ("model-name", "dataset"))
    if not named and not resolved.broken:
        hint = "name them with --model-name and --dataset, or with --config"
        raise CheckError(f"{checkpoint.path} does not say which model and data it is for", hint)
    scoring = {"training": False, "validation": True, "checkpoint_output_dir": None}
    return resolved.settled(checkpoint_input_dir=str(checkpoint.path.parent), **scoring)


def _prepare(resolved: Resolved, progress: OnProgress) -> Job:
    began, launch, installation = time.monotonic(), resolved.launch, find_installation()
    group = mpi.join(launch)
    backend = choice.choose(resolved.config, launch, installation)
    if backend.on_ipu:  # Judging a Keras model of the user's loads TensorFlow.
        set_poplar_flags(resolved.config)
    plan = _plan(judge(resolved, launch, host_by_default=not backend.on_ipu))
    choice.check_installed(plan, installation, on_ipu=backend.on_ipu)
    check_extras(plan)
    data = load_data(plan, progress)
    if launch.poprun:  # Joined last, since popdist needs TensorFlow. poprun ends the others.
        group = choice.join_poprun(plan)

    known = next((seed for seed in group.gather(_known_seed(plan)) if seed is not None), None)
    seed = group.agree(secrets.randbelow(INT32_MAX) if known is None else known)
    settled = resolved.settled(**data.settles, seed=seed)
    verdict = judge(settled, launch, host_by_default=not backend.on_ipu)
    plan = _plan(verdict)
    _check_same_plan(plan, group)
    notes = (*data.notes, *choice.backend_notes(plan, on_ipu=backend.on_ipu))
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
        return stored_seed(_resumed_folder(config.checkpoint_output_dir))
    return config.seed


def _resumed_folder(place: str) -> Path:
    return local_folder(place) if is_url(place) else Path(place)


def _plan(verdict: Verdict) -> Plan:
    if verdict.plan is None:
        raise ConfigError(verdict.findings)
    return verdict.plan


def _check_same_plan(plan: Plan, group: ProcessGroup) -> None:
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
