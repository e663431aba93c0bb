"""What a job reads from disk, and what that settles in the config."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, NamedTuple

from ipucli.checkpoints.lookup import checkpoints_in
from ipucli.core.errors import CheckError, MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.kinds import is_url
from ipucli.core.words import count
from ipucli.datasets import loading
from ipucli.datasets.catalogue import Split
from ipucli.datasets.samples import Samples, SplitContents
from ipucli.planning.plan import Plan
from ipucli.storage.cache import OnProgress, silently
from ipucli.storage.remote import on_this_machine

_SIZE_OPTIONS = {Split.TRAIN: "train-size", Split.VALIDATION: "validation-size"}
_MOST_NAMED = 50


class LoadedData(NamedTuple):
    """`settles` holds options by attribute: the path in full, and what is not published."""

    splits: dict[Split, Samples]
    settles: dict[str, Any]
    notes: list[Finding]


def load_data(
    plan: Plan, progress: OnProgress = silently, *, name_each: bool = False
) -> LoadedData:
    """With `name_each`, every picture that cannot be read gets a finding of its own."""
    config = plan.config
    splits = [Split.TRAIN] * config.training + [Split.VALIDATION] * config.validation
    if config.synthetic_data:
        return _noise(plan, splits)
    folder = (
        local_path(config.dataset_path, plan, progress) if config.is_set("dataset-path") else None
    )
    download = loading.Download(config.download_mirror, config.staging_time_limit)
    try:
        loaded = {
            split: loading.load(
                plan.dataset, folder, split, download if config.download else None, progress
            )
            for split in splits
        }
    except MachineError as error:
        if not config.compile_only or plan.dataset.assumed:
            raise
        message = f"compiling for the planned sizes, since {error.message}"
        return _noise(plan, splits, Finding("dataset-size", Severity.NOTE, message))
    data = LoadedData({split: contents.samples for split, contents in loaded.items()}, {}, [])
    skipped: list[str] = []
    for split, contents in loaded.items():
        # A system's own copy is found again on any machine; any other place must be recorded.
        is_local = not is_url(config.dataset_path)
        if contents.folder and is_local and (folder or not contents.folder.is_absolute()):
            data.settles["dataset_path"] = str((folder or contents.folder).absolute())
        _settle_size(plan, split, contents, data)
        if contents.class_names:
            data.settles["class_names"] = contents.class_names
        skipped += contents.skipped
    data.notes.extend(_unreadable(list(dict.fromkeys(skipped)), name_each=name_each))
    return data


def local_path(path: str, plan: Plan, progress: OnProgress = silently) -> Path:
    return on_this_machine(path, plan.config.staging_time_limit, progress)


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
    folder, output = config.checkpoint_input_dir, config.checkpoint_output_dir
    will_be_filled = output and plan.training and plan.training.steps.checkpoint_count
    if not (will_be_filled and Path(folder).resolve() == Path(output or "").resolve()):
        for checkpoint in checkpoints_in(local_path(folder, plan)):
            checkpoint.weights_for(plan.graph, config.model_name)


def _noise(plan: Plan, splits: list[Split], *notes: Finding) -> LoadedData:
    sizes = {"num_classes": plan.dataset.classes, "train_size": plan.dataset.train_size}
    sizes["validation_size"] = plan.dataset.validation_size
    noise: dict[Split, Samples] = {each: loading.synthetic(plan.dataset, each) for each in splits}
    return LoadedData(noise, sizes if plan.dataset.assumed else {}, [*notes])


def _settle_size(plan: Plan, split: Split, contents: SplitContents, data: LoadedData) -> None:
    samples = contents.samples
    option, planned = _SIZE_OPTIONS[split], plan.dataset.size(split)
    is_assumed = option in plan.dataset.assumed
    if samples.size == planned and not is_assumed:
        return
    found = f"{contents.folder or plan.dataset.name} has {samples.size:,} {split.value} images"
    if plan.config.is_set(option):
        hint = f"check dataset-path, or set {option}: {samples.size}"
        raise MachineError(f"{option} is {planned:,}, but {found}", hint)
    data.settles[option.replace("-", "_")] = samples.size
    if not is_assumed:
        message = f"{found}, not the published {planned:,}; the plan is for those"
        data.notes.append(Finding("dataset-size", Severity.NOTE, message, option=option))


def _unreadable(faults: list[str], *, name_each: bool) -> Iterator[Finding]:
    def warning(message: str, hint: str | None = None) -> Finding:
        return Finding("unreadable-picture", Severity.WARNING, message, hint, "dataset-path")

    if name_each:
        yield from map(warning, faults[:_MOST_NAMED])
        if faults[_MOST_NAMED:]:
            yield warning(f"{len(faults) - _MOST_NAMED:,} more pictures cannot be read")
    elif faults:
        message = f"skipping {count(len(faults), 'picture')}; the first, {faults[0]}"
        yield warning(message, "`ipucli validate --check-data` names them")
