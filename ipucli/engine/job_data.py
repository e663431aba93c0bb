"""What a job reads from disk, and what that settles in the config."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ipucli.checkpoints.lookup import checkpoints_in
from ipucli.core.errors import CheckError, MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.datasets import loading
from ipucli.datasets.catalogue import Split
from ipucli.datasets.images import Images
from ipucli.planning.plan import Plan

_SIZE_OPTIONS = {Split.TRAIN: "train-size", Split.VALIDATION: "validation-size"}


class Data(NamedTuple):
    """`settles` holds options by attribute: the path in full, and sizes that are not published."""

    splits: dict[Split, Images]
    settles: dict[str, Any]
    notes: list[Finding]


def load_data(plan: Plan) -> Data:
    config = plan.config
    splits = [Split.TRAIN] * config.training + [Split.VALIDATION] * config.validation
    if config.synthetic_data:
        return _noise(plan, splits)
    folder = Path(config.dataset_path) if config.is_set("dataset-path") else None
    try:
        data = Data({split: loading.load(plan.dataset, folder, split) for split in splits}, {}, [])
    except MachineError as error:
        if not config.compile_only:
            raise
        message = f"compiling for the planned sizes, since {error.message}"
        return _noise(plan, splits, Finding("dataset-size", Severity.NOTE, message))
    for split, images in data.splits.items():
        # A system's own copy is found again on any machine; any other place must be recorded.
        if images.source and (folder or not images.source.is_absolute()):
            data.settles["dataset_path"] = str((folder or images.source).absolute())
        _settle_size(plan, split, images, data)
    return data


def _noise(plan: Plan, splits: list[Split], *notes: Finding) -> Data:
    return Data({split: loading.synthetic(plan.dataset, split) for split in splits}, {}, [*notes])


def _settle_size(plan: Plan, split: Split, images: Images, data: Data) -> None:
    option, planned = _SIZE_OPTIONS[split], plan.dataset.size(split)
    if images.size == planned:
        return
    found = f"{images.source or plan.dataset.name} has {images.size:,} {split.value} images"
    if plan.config.is_set(option):
        hint = f"check dataset-path, or set {option}: {images.size}"
        raise MachineError(f"{option} is {planned:,}, but {found}", hint)
    data.settles[option.replace("-", "_")] = images.size
    message = f"{found}, not the published {planned:,}; the plan is for those"
    data.notes.append(Finding("dataset-size", Severity.NOTE, message, option=option))


def check_weights_to_validate(plan: Plan) -> None:
    """Find out now, and not after training, that validation has nothing to read."""
    config = plan.config
    if not plan.validation:
        return
    if not config.checkpoint_input_dir:
        if not plan.training and not config.synthetic_data:
            hint = "set checkpoint-input-dir, or use `ipucli eval`"
            raise CheckError("training is off, so there are no weights to validate", hint)
        return
    folder, output = Path(config.checkpoint_input_dir), config.checkpoint_output_dir
    will_be_filled = output and plan.training and plan.training.steps.checkpoint_count
    if not (will_be_filled and folder.resolve() == Path(output or "").resolve()):
        for checkpoint in checkpoints_in(folder):
            checkpoint.weights_for(plan.graph, config.model_name)
