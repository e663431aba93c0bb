"""The pictures that an int8 export is calibrated on, and what it loses and gains on others."""

from __future__ import annotations

import dataclasses
import statistics
import time
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from ipucli.checkpoints.solution import Solution
from ipucli.config.keywords import keyword_layer
from ipucli.config.layer import ConfigLayer
from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError
from ipucli.datasets.catalogue import Split
from ipucli.datasets.samples import PictureFiles, Samples, TfRecords
from ipucli.engine.data.splits import load_data
from ipucli.engine.prepare import prepare_evaluation
from ipucli.engine.trained_model import TrainedModel
from ipucli.estimation.ridge import OutOfFold
from ipucli.planning.plan import Plan
from ipucli.planning.steps import Batch, Validation
from ipucli.reporting.tag_predictions import predictions_of, score_columns
from ipucli.storage.cache import OnProgress

_MOST_TO_CALIBRATE, _MOST_TO_CHECK = 100, 500
_NEEDS_DATA = "--int8 needs the run's pictures, to calibrate on some and to check on others"


class Pictures(NamedTuple):
    """Model inputs as bytes. `targets` and any out-of-fold `logits` are those of `checked`."""

    calibration: Array
    checked: Array
    targets: Array
    logits: Array | None


class Quality(NamedTuple):
    """`seconds` are for one picture. `score` is the accuracy, or the mean average precision."""

    bytes: int
    seconds: float
    score: float


def open_pictures(model: TrainedModel, flags: ConfigLayer, progress: OnProgress) -> Pictures:
    on_cpu = ConfigLayer()
    on_cpu.settings = [*flags.settings, *keyword_layer({"backend": "cpu"}).settings]
    try:
        job = prepare_evaluation(on_cpu, model.checkpoint, progress)
        plan, scored = job.plan, job.data.splits[job.data.scored]
        if plan.config.synthetic_data:
            raise MachineError("it was trained on noise")
        learning = {"training": True, "validation": False, "checkpoint_input_dir": None}
        config = dataclasses.replace(plan.config, **learning)  # type: ignore[arg-type]
        trained = load_data(dataclasses.replace(plan, config=config), progress).splits[Split.TRAIN]
    except MachineError as error:
        hint = "name the folder that holds them with --dataset-path"
        raise MachineError(f"{_NEEDS_DATA}, but {error.message}", hint) from error
    trained = _some(trained, range(trained.size), min(_MOST_TO_CALIBRATE, -(-trained.size // 5)))
    others: Sequence[int] = range(scored.size)
    if isinstance(trained, PictureFiles) and isinstance(scored, PictureFiles):
        others = [n for n, digest in enumerate(scored.digests) if digest not in trained.digests]
    if not others:
        raise MachineError(f"{_NEEDS_DATA}, but there are too few", "add pictures")
    scored = _some(scored, others, _MOST_TO_CHECK)
    is_estimated = job.data.scored is Split.TRAIN
    logits = _out_of_fold(model, scored) if is_estimated else None
    return Pictures(_decoded(plan, trained)[0], *_decoded(plan, scored), logits)


def qualities(
    model: TrainedModel,
    pictures: Pictures,
    versions: Sequence[tuple[Callable[[Array], Array], int]],
    progress: OnProgress,
) -> Iterator[Quality]:
    """Of each version and its size, the exact one first. They take each picture in turn."""
    dataset, size = model.plan.dataset, len(pictures.checked)
    found = np.zeros((len(versions), size, dataset.classes))
    seconds = np.zeros(found.shape[:2])
    for number, pixels in enumerate(pictures.checked):
        for version, (run, _) in enumerate(versions):
            began = time.perf_counter()
            found[version, number] = run(pixels[None])[0]
            seconds[version, number] = time.perf_counter() - began
        progress("checking int8", number + 1, size)
    logits = np.log(found + 1e-30) - dataset.has_several_labels * np.log1p(1e-7 - found)
    if pictures.logits is not None:
        # What a model has learned is too easy, so the change is added to the out-of-fold logits.
        logits += pictures.logits - logits[0]
    labels = pictures.targets[:, :-1]
    labels = labels if dataset.has_several_labels else labels.argmax(1)
    for own, times, (_, length) in zip(logits, seconds, versions):
        columns = {**score_columns(labels, own), "weight": pictures.targets[:, -1]}
        score = predictions_of(columns, model.thresholds).figures[dataset.task.metric]
        yield Quality(length, statistics.median(times), score)


def _some(samples: Samples, among: Sequence[int], most: int) -> Samples:
    """Evenly spread, so that every class has its share. Records are in no order."""
    if isinstance(samples, TfRecords):
        return samples._replace(size=min(most, samples.size))
    places = np.linspace(0, len(among) - 1, min(most, len(among))).astype(int)
    return samples.only([among[place] for place in places])


def _decoded(plan: Plan, samples: Samples) -> tuple[Array, Array]:
    from ipucli.engine.data.pipeline import validation_input

    every = Validation(samples.size, Batch(1, 1, 1), 1, False)
    batches = validation_input(plan, every, samples, None).as_numpy_iterator()
    pixels, targets = map(np.concatenate, zip(*batches))
    return np.rint(pixels).astype(np.uint8), targets


def _out_of_fold(model: TrainedModel, samples: Samples) -> Array:
    solution = Solution.read(model.checkpoint.path)
    assert solution
    assert isinstance(samples, PictureFiles)
    numbers = {digest: number for number, digest in enumerate(solution.digests)}
    rows, found = [numbers[digest] for digest in samples.digests], solution.out_of_fold
    if not isinstance(found, OutOfFold):
        return found.logits[rows]
    logits = np.full((len(rows), model.plan.dataset.classes), -50.0)
    np.put_along_axis(logits, found.classes[rows], np.log(found.probabilities[rows] + 1e-20), 1)
    return logits
