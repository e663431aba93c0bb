"""All that is checked before TensorFlow loads: the config, the installation and the data."""

from __future__ import annotations

import dataclasses
import secrets
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ipucli.checkpoints.lookup import Checkpoint
from ipucli.cluster.group import Group
from ipucli.config.files import ConfigFile, UnusableError
from ipucli.config.layer import Layer
from ipucli.config.library import read_layer
from ipucli.config.resolve import Resolved, Resolver
from ipucli.config.yaml_tree import Node
from ipucli.core.errors import CheckError, ConfigError, MachineError
from ipucli.core.findings import Finding, Origin, Severity
from ipucli.core.kinds import INT32_MAX
from ipucli.datasets import loading
from ipucli.datasets.catalogue import Split
from ipucli.datasets.images import Images
from ipucli.engine.backends import choice
from ipucli.planning.plan import Plan
from ipucli.planning.planner import Verdict, judge

_SIZE_OPTIONS = {Split.TRAIN: "train-size", Split.VALIDATION: "validation-size"}
# What a checkpoint's config says of the machine and the run that wrote it, not of the model.
_OF_THE_OLD_RUN = (
    "backend", "compile-only", "checkpoint-input-dir", "clean-dir", "ckpt-all-instances",
    "accelerator-side-reduction", "train-size", "validation-size", "wandb", "wandb-run-name",
    "wandb-tags", "mlperf-logging", "sweep", "target-accuracy",
)  # fmt: skip


class Job(NamedTuple):
    """A Plan that can run here. Its config has a seed, and the sizes that are on disk."""

    name: str
    source: str
    findings: tuple[Finding, ...]
    plan: Plan
    data: Mapping[Split, Images]
    group: Group
    seed_was_drawn: bool

    @property
    def on_ipu(self) -> bool:
        return choice.wants_ipu(self.plan.config, self.plan.launch)


def prepare_training(flags: Layer) -> Job:
    return _prepare(Resolver(flags).one())


def prepare_evaluation(flags: Layer, checkpoint: Checkpoint) -> Job:
    """The checkpoint's own config lies under the flags."""
    resolved = Resolver(flags, base=_stored_config(checkpoint, flags)).one()
    named = all(resolved.config.is_set(name) for name in ("model-name", "dataset"))
    if not named and not resolved.broken:
        hint = "name them with --model-name and --dataset, or with --config"
        raise CheckError(f"{checkpoint.path} does not say which model and data it is for", hint)
    scoring = {"training": False, "validation": True, "checkpoint_output_dir": None}
    folder = str(checkpoint.path.parent)
    job = _prepare(_with(resolved, checkpoint_input_dir=folder, **scoring))
    source = job.source if resolved.name else f"the config in {checkpoint.path}"
    return job._replace(source=source if checkpoint.header else job.source)


def _prepare(resolved: Resolved) -> Job:
    group = Group()
    plan = _plan(_judge(resolved))
    choice.check_installed(plan)
    data = _load_data(plan)
    found, notes = _found_on_disk(plan, data)
    seed_was_drawn = plan.config.seed is None
    if seed_was_drawn:
        found["seed"] = group.agree(secrets.randbelow(INT32_MAX))
    verdict = _judge(_with(resolved, **found))
    plan = _plan(verdict)
    findings = (*verdict.findings, *notes, *choice.host_notes(plan.config))
    name = Path(resolved.name).stem if resolved.name else plan.config.model_name
    return Job(name, resolved.source, findings, plan, data, group, seed_was_drawn)


def _judge(resolved: Resolved) -> Verdict:
    on_host = not choice.wants_ipu(resolved.config, resolved.launch)
    return judge(resolved, resolved.launch, host_by_default=on_host)


def _plan(verdict: Verdict) -> Plan:
    if verdict.plan is None:
        raise ConfigError(verdict.findings)
    return verdict.plan


def _with(resolved: Resolved, **values: Any) -> Resolved:
    filled_in = {name.replace("_", "-"): Origin("the run") for name in values}
    origins = {**filled_in, **resolved.config.origins}
    return resolved._replace(config=dataclasses.replace(resolved.config, origins=origins, **values))


def _load_data(plan: Plan) -> dict[Split, Images]:
    config = plan.config
    splits = [Split.TRAIN] * config.training + [Split.VALIDATION] * config.validation
    if config.synthetic_data:
        return {split: loading.synthetic(plan.dataset, split) for split in splits}
    folder = Path(config.dataset_path) if config.is_set("dataset-path") else None
    return {split: loading.load(plan.dataset, folder, split) for split in splits}


def _found_on_disk(
    plan: Plan, data: Mapping[Split, Images]
) -> tuple[dict[str, Any], list[Finding]]:
    """The options that the data settles, and a note for each size that is not the published."""
    values: dict[str, Any] = {}
    notes = []
    for split, images in data.items():
        if images.source:
            # In full, so that the recorded config works from any folder.
            root = Path(plan.config.dataset_path) if plan.config.is_set("dataset-path") else None
            values["dataset_path"] = str((root or images.source).absolute())
        option, planned = _SIZE_OPTIONS[split], plan.dataset.size(split)
        if images.size != planned:
            found = f"{images.source or plan.dataset.name} has {images.size:,} {split.value} images"
            if plan.config.is_set(option):
                hint = f"check dataset-path, or set {option}: {images.size}"
                raise MachineError(f"{option} is {planned:,}, but {found}", hint)
            values[option.replace("-", "_")] = images.size
            message = f"{found}, not the published {planned:,}; the plan is for those"
            notes.append(Finding("dataset-size", Severity.NOTE, message, option=option))
    return values, notes


def _stored_config(checkpoint: Checkpoint, flags: Layer) -> list[Layer]:
    if checkpoint.header is None:
        return []
    try:
        file = ConfigFile(checkpoint.path, checkpoint.header.config)
    except UnusableError as error:
        raise ConfigError([error.finding]) from None
    stored, forgotten = read_layer(file, file.pairs), Layer()
    origin = Origin(f"the config in {checkpoint.path}")
    stored.settings = [setting._replace(origin=origin) for setting in stored.settings]
    datasets = {
        str(s.value).lower() for s in stored.settings + flags.settings if s.name == "dataset"
    }
    for name in (*_OF_THE_OLD_RUN, *["dataset-path"] * (len(datasets) > 1)):
        forgotten.set(name, None, Node(None, 1), origin)
    return [stored, forgotten]
