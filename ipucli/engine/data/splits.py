"""What a job reads from disk, and what that settles in the config."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from ipucli.checkpoints.config import stored_config
from ipucli.checkpoints.lookup import Checkpoint, checkpoints_in
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.config.options import OPTIONS, Config
from ipucli.core.errors import CheckError, Finding, MachineError, Severity
from ipucli.core.urls import is_url
from ipucli.datasets import loading
from ipucli.datasets.catalogue import Split
from ipucli.datasets.own_pictures.checks import note_on_depth, pixel_range_for
from ipucli.datasets.own_pictures.hold_out import (
    SeenPictures,
    Splits,
    describe_groups,
    split_for_scoring,
    split_for_training,
)
from ipucli.datasets.own_pictures.table import OwnPictures, Picture
from ipucli.datasets.samples import PictureFiles, Samples, SplitContents, TfRecords
from ipucli.datasets.summary import DataSummary, data_findings, summarise
from ipucli.datasets.tfrecord_reader import check_every_tfrecord
from ipucli.datasets.unpacking import DataPlace, unpacked
from ipucli.models.preparation import PixelRange
from ipucli.planning.plan import Plan
from ipucli.runs.config import resumed_config
from ipucli.runs.mirror import local_folder
from ipucli.runs.pictures import (
    estimated_pictures,
    seen_before_resuming,
    seen_by_checkpoint,
    seen_by_initial_weights,
)
from ipucli.storage.cache import OnProgress, silently
from ipucli.storage.remote import on_this_machine

# An earlier run that had the default keeps it, though a rule would now choose otherwise.
_FILLED_IN_BY_RULES = ("precision", "raw-pixels")


class LoadedData(NamedTuple):
    """`settles` holds options by attribute: the path in full, and what is not published.

    There is a `summary` for data from the user's disk. Of a user's own pictures, a run keeps what
    it has `seen`, and the `fingerprint` of its training pictures. `tables` gave their labels.
    """

    splits: dict[Split, Samples]
    settles: dict[str, Any]
    notes: list[Finding]
    summary: DataSummary | None = None
    seen: SeenPictures = SeenPictures()
    fingerprint: str = ""
    place: DataPlace = DataPlace()
    tables: Sequence[Path] = ()
    skipped: Sequence[str] = ()

    def file_of(self, index: int) -> str:
        """A scored sample's name. The folders above the current one are no reader's business."""
        name = self.place.shown(self.splits[self.scored].name(index))
        here = os.path.join(Path.cwd(), "")  # noqa: PTH118
        return name[len(here) :] if name.startswith(here) and Path(here).parents else name

    @property
    def scored(self) -> Split:
        """What the Plan's validation is of. A lone test stands in, if its score chooses nothing.

        With neither, the training pictures are scored out of fold.
        """
        return next((s for s in (Split.VALIDATION, Split.TEST) if s in self.splits), Split.TRAIN)


class Scoring(NamedTuple):
    """Whose weights are scored, if the job trains none. The rest is for `split_for_scoring`."""

    checkpoint: Checkpoint
    chooses: bool
    draws: bool


def load_data(
    plan: Plan,
    progress: OnProgress = silently,
    *,
    thorough: bool = False,
    scoring: Scoring | None = None,
) -> LoadedData:
    """If `thorough`, it reads every record, and names each picture that cannot be read."""
    config, earlier = plan.config, None if scoring else _earlier_config(plan)
    data = _load(plan, progress, earlier, scoring, thorough=thorough)
    for name in _FILLED_IN_BY_RULES:
        option, is_chosen = OPTIONS[name], config.is_set(name)
        if (
            earlier
            and not is_chosen
            and config.value(name) != earlier.value(name) == option.default
        ):
            data.settles[option.attribute] = option.default
    return data


def _load(
    plan: Plan,
    progress: OnProgress,
    earlier: Config | None,
    scoring: Scoring | None,
    *,
    thorough: bool,
) -> LoadedData:
    config = plan.config
    splits = [Split.TRAIN] * config.training + [Split.VALIDATION] * config.validation
    if config.synthetic_data or not splits:
        return _noise(plan, splits)
    download = loading.Download(config.download_mirror, config.staging_time_limit)
    own, seen, place = None, SeenPictures(), _data_place(plan, progress)
    folder = place.folder
    try:
        if plan.dataset.source.is_own_pictures:
            own = _own_pictures(plan, folder, progress, scoring, earlier)
            loaded, seen = _divided(plan, own, scoring)
        else:
            fetch = download if config.download else None
            loaded = {s: loading.load(plan.dataset, folder, s, fetch, progress) for s in splits}
    except MachineError as error:
        error.message = place.shown(error.message)
        if not config.compile_only or plan.dataset.assumed:
            raise
        message = f"compiling for the planned sizes, since {error.message}"
        return _noise(plan, splits, Finding("dataset-size", Severity.NOTE, message))
    data = LoadedData({split: contents.samples for split, contents in loaded.items()}, {}, [])
    if folder and not is_url(config.dataset_path):
        data.settles["dataset_path"] = str(Path(config.dataset_path).absolute())
    if own and (ends := _settled_pixel_range(plan, own, earlier)):
        data.settles["pixel_range"] = tuple(ends)
    if own and own.has_several:
        data.settles["multi_label"] = True
    for split, contents in loaded.items():
        # A system's own copy is found again on any machine.
        if contents.folder and not folder and not contents.folder.is_absolute():
            data.settles["dataset_path"] = str(contents.folder.absolute())
        if split is Split.TRAIN and config.training:
            _settle_size(plan, split, contents, data)
        if split is data.scored is Split.TRAIN and config.validation:
            data.settles["validation_size"] = contents.samples.size
        elif split is data.scored is not Split.TRAIN:
            _settle_size(plan, split, contents, data)
        if contents.class_names:
            data.settles["class_names"] = contents.class_names
        if thorough and isinstance(contents.samples, TfRecords):
            only_jpeg = split is Split.TRAIN and plan.dataset.augments  # Cropped as it is decoded.
            check_every_tfrecord(
                contents.samples, plan.dataset.classes, progress, only_jpeg=only_jpeg
            )
    summary = summarise(
        plan.dataset, loaded, place.shown, describe_groups(own, seen) if own else ""
    )
    found = [*data_findings(loaded, name_each=thorough), *dict.fromkeys(own.remarks if own else ())]
    found = [each for each in found if config.training or each.rule != "rare-class"]
    data.notes.extend(each._replace(message=place.shown(each.message)) for each in found)
    trained = loaded[Split.TRAIN].fingerprint if config.training else ""
    tables = [part.place for part in own.parts.values()] if own else []
    skipped = [why for contents in loaded.values() for why in contents.skipped]
    root = next((each.folder for each in loaded.values() if each.folder), None)
    place = place._replace(folder=folder or root)
    return LoadedData(*data[:3], summary, seen, trained, place, tables, [*dict.fromkeys(skipped)])


def load_every_picture(
    plan: Plan, progress: OnProgress
) -> tuple[list[Picture], PictureFiles, LoadedData]:
    """A user's own pictures of all splits, with none held out and no copy left out."""
    place = _data_place(plan, progress)
    try:
        own = loading.open_own_pictures(plan.dataset, place.folder, progress)
        loaded = {
            s: own.contents(own.rows(s), s, held_out=False) for s in (Split.TRAIN, *own.parts)
        }
        own.remarks += own.doubts_about_groups()
    except MachineError as error:
        error.message = place.shown(error.message)
        raise
    rows = [picture for split in loaded for picture in own.rows(split)]
    every = own.contents(rows, Split.TRAIN, held_out=False)
    assert isinstance(every.samples, PictureFiles)
    ends = _settled_pixel_range(plan, own, None)
    settles: dict[str, Any] = {
        "class_names": every.class_names,
        "train_size": len(rows),
        "pixel_range": ends,
    }
    settles["multi_label"] = own.has_several or None
    found = [*data_findings(loaded, name_each=False), *dict.fromkeys(own.remarks)]
    notes = [each._replace(message=place.shown(each.message)) for each in found]
    return rows, every.samples, LoadedData({}, settles, notes, place=place)


def _data_place(plan: Plan, progress: OnProgress) -> DataPlace:
    config, source = plan.config, plan.dataset.source
    if not (config.is_set("dataset-path") and source.reads_dataset_path):
        return DataPlace()
    path = local_path(config.dataset_path, plan, progress)
    folder = unpacked(path, config.staging_time_limit, progress, searches=source.is_own_pictures)
    if is_url(config.dataset_path) and folder.is_file():
        hint = "name the URL of the folder that holds the data, or of an archive"
        raise MachineError(f"dataset-path: {config.dataset_path} is a single file", hint)
    is_copy = folder != Path(config.dataset_path)
    return DataPlace(folder, config.dataset_path.rstrip("/") if is_copy else None)


def _earlier_config(plan: Plan) -> Config | None:
    """That of the run which this one resumes, or whose checkpoints it only validates."""
    config = plan.config
    if config.training or not config.checkpoint_input_dir:
        return resumed_config(config)
    with contextlib.suppress(CheckError):  # The check of the weights says what is wrong.
        last = checkpoints_in(local_path(config.checkpoint_input_dir, plan))[-1]
        return stored_config(last).config if last.header else None
    return None


def _settled_pixel_range(plan: Plan, own: OwnPictures, earlier: Config | None) -> PixelRange | None:
    """A new run finds one from its training pictures. An earlier run keeps what it had."""
    ends = plan.dataset.preparation.pixel_range
    if earlier and not ends:
        ends = PixelRange(*earlier.pixel_range) if earlier.pixel_range else None
    elif plan.config.training and not ends:
        ends = pixel_range_for(own.examined[Split.TRAIN])
    examined = {path: facts for each in own.examined.values() for path, facts in each.items()}
    own.remarks += note_on_depth(examined, ends)
    return ends


def _own_pictures(
    plan: Plan,
    folder: Path | None,
    progress: OnProgress,
    scoring: Scoring | None,
    earlier: Config | None,
) -> OwnPictures:
    """Other pictures than a checkpoint's own need not have its `label-column`."""
    dataset, column = plan.dataset, plan.config.label_column
    if (scoring or earlier) and dataset.layout.multi_label is None:  # The model has settled that.
        has_several = bool(earlier and earlier.multi_label)
        dataset = dataset._replace(layout=dataset.layout._replace(multi_label=has_several))
    if earlier and (names := earlier.class_names) and not dataset.class_names:
        # Its classes keep their order and their spelling, if they are still the same.
        with contextlib.suppress(MachineError):
            own = loading.open_own_pictures(dataset._replace(class_names=names), folder, progress)
            found = {*next(iter(own.parts.values())).by_class}
            if found == {*names} or (found < {*names} and not plan.config.training):
                return own
    try:
        return loading.open_own_pictures(dataset, folder, progress)
    except MachineError:
        if column and scoring and column == stored_config(scoring.checkpoint).config.label_column:
            with contextlib.suppress(MachineError):
                guessing = dataset._replace(layout=dataset.layout._replace(label_column=None))
                return loading.open_own_pictures(guessing, folder, progress)
        raise


def _divided(plan: Plan, own: OwnPictures, scoring: Scoring | None) -> tuple[Splits, SeenPictures]:
    config, others = plan.config, plan.config.checkpoint_input_dir
    if config.training:
        needs_thresholds = own.has_several and config.validation and not plan.solves
        steers = bool(config.validations_per_epoch or others or needs_thresholds)
        earlier = seen_before_resuming(plan, own)
        if config.init_from and not earlier.trained:
            with contextlib.suppress(CheckError):  # Loading the weights says what is wrong.
                earlier = seen_by_initial_weights(plan, own, local_path(config.init_from, plan))
        return split_for_training(
            own, earlier, validates=config.validation, steers=steers, estimates=plan.solves
        )
    if others and not scoring:
        with contextlib.suppress(CheckError):  # The check of the weights says what is wrong.
            scoring = Scoring(checkpoints_in(local_path(others, plan))[-1], True, True)
    seen = seen_by_checkpoint(scoring.checkpoint, own) if scoring else SeenPictures()
    checkpoint, chooses, draws = scoring or (None, True, True)
    estimated, changed = estimated_pictures(checkpoint, config) if checkpoint else (frozenset(), [])
    try:
        return split_for_scoring(own, seen, chooses=chooses, draws=draws, estimated=estimated), seen
    except MachineError as error:
        if not changed or own.parts.keys() != {Split.TRAIN}:
            raise
        hint = f"leave out {changed[0]} to get the out-of-fold scores, or score other pictures"
        raise MachineError(error.message, hint) from None


def local_path(path: str, plan: Plan, progress: OnProgress = silently) -> Path:
    return on_this_machine(path, plan.config.staging_time_limit, progress)


def check_weights_to_validate(plan: Plan) -> None:
    """Find out now, and not after training, that validation has nothing to read."""
    config = plan.config
    if not plan.validation:
        return
    if not config.checkpoint_input_dir:
        if not (plan.training or config.synthetic_data or config.inference):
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
    return LoadedData(noise, sizes if plan.dataset.assumed and splits else {}, [*notes])


def _settle_size(plan: Plan, split: Split, contents: SplitContents, data: LoadedData) -> None:
    config, samples, is_own = plan.config, contents.samples, plan.dataset.source.is_own_pictures
    option = "train-size" if split is Split.TRAIN else "validation-size"
    planned = plan.dataset.size(split)
    is_assumed = option in plan.dataset.assumed
    if samples.size == planned and not is_assumed:
        return
    found = f"{contents.folder or plan.dataset.name} has {samples.size:,} {split.value} images"
    # A run's config holds the sizes that it found. Resuming judges whether they may change.
    file, output = config.origin(option).file, config.checkpoint_output_dir
    is_runs_own = (
        file and output and Path(file).resolve() == (local_folder(output) / CONFIG_FILE).resolve()
    )
    if config.is_set(option) and not (is_own and config.resume and is_runs_own):
        hint = f"check dataset-path, or set {option}: {samples.size}"
        raise MachineError(f"{option} is {planned:,}, but {found}", hint)
    data.settles[option.replace("-", "_")] = samples.size
    if not (is_assumed or is_own):
        message = f"{found}, not the published {planned:,}; the plan is for those"
        data.notes.append(Finding("dataset-size", Severity.NOTE, message, option=option))
