"""What a job reads from disk, and what that settles in the config."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ipucli.checkpoints.lookup import checkpoints_in
from ipucli.core.errors import CheckError, MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.kinds import is_url
from ipucli.datasets import loading
from ipucli.datasets.catalogue import Split
from ipucli.datasets.reviewing import data_findings, summarise
from ipucli.datasets.samples import Samples, SplitContents, TfRecords
from ipucli.datasets.summary import DataSummary
from ipucli.datasets.tfrecord_checks import check_every_tfrecord
from ipucli.datasets.trained_pictures import TrainedPictures, load_for_scoring, remembered
from ipucli.planning.plan import Plan
from ipucli.storage.cache import OnProgress, silently
from ipucli.storage.staging import on_this_machine

_SIZE_OPTIONS = {Split.TRAIN: "train-size", Split.VALIDATION: "validation-size"}


class LoadedData(NamedTuple):
    """`settles` holds options by attribute: the path in full, and what is not published.

    There is a `summary` for data from the user's disk. `memo` is for a run's checkpoints.
    """

    splits: dict[Split, Samples]
    settles: dict[str, Any]
    notes: list[Finding]
    summary: DataSummary | None = None
    memo: Mapping[str, object] = {}


def load_data(
    plan: Plan,
    progress: OnProgress = silently,
    *,
    thorough: bool = False,
    trained_on: TrainedPictures | None = None,
) -> LoadedData:
    """If `thorough`, it reads every record, and names each picture that cannot be read.

    `trained_on` is for scoring a run on a folder that may be its own.
    """
    config = plan.config
    splits = [Split.TRAIN] * config.training + [Split.VALIDATION] * config.validation
    if config.synthetic_data:
        return _noise(plan, splits)
    is_named = config.is_set("dataset-path") and plan.dataset.source.reads_dataset_path
    folder = local_path(config.dataset_path, plan, progress) if is_named else None
    if (is_remote := is_url(config.dataset_path)) and folder and folder.is_file():
        hint = "name the URL of the folder that holds the data"
        raise MachineError(f"dataset-path: {config.dataset_path} is a single file", hint)
    download = loading.Download(config.download_mirror, config.staging_time_limit)

    def load(split: Split) -> SplitContents:
        if trained_on and plan.dataset.source.holds_out:
            return load_for_scoring(plan.dataset, folder, trained_on, progress)
        return loading.load(
            plan.dataset, folder, split, download if config.download else None, progress
        )

    def by_url(text: str) -> str:
        """The user knows staged data by its URL, and not by its place in the cache."""
        return text.replace(str(folder), config.dataset_path) if folder and is_remote else text

    try:
        loaded = {split: load(split) for split in splits}
    except MachineError as error:
        error.message = by_url(error.message)
        if not config.compile_only or plan.dataset.assumed:
            raise
        message = f"compiling for the planned sizes, since {error.message}"
        return _noise(plan, splits, Finding("dataset-size", Severity.NOTE, message))
    data = LoadedData({split: contents.samples for split, contents in loaded.items()}, {}, [])
    for split, contents in loaded.items():
        # A system's own copy is found again on any machine; any other place must be recorded.
        if contents.folder and not is_remote and (folder or not contents.folder.is_absolute()):
            data.settles["dataset_path"] = str((folder or contents.folder).absolute())
        _settle_size(plan, split, contents, data)
        if contents.class_names:
            data.settles["class_names"] = contents.class_names
        if thorough and isinstance(contents.samples, TfRecords):
            only_jpeg = split is Split.TRAIN and plan.dataset.augments  # Cropped as it is decoded.
            check_every_tfrecord(
                contents.samples, plan.dataset.classes, progress, only_jpeg=only_jpeg
            )
    summary = summarise(plan.dataset, loaded, by_url)
    found = data_findings(loaded, name_each=thorough)
    data.notes.extend(each._replace(message=by_url(each.message)) for each in found)
    memo = remembered(loaded[Split.TRAIN]) if Split.TRAIN in loaded else {}
    return data._replace(summary=summary, memo=memo)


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
            checkpoint.weights_for(plan.graph, config.model_title)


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
