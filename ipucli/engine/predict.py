"""`predict`: names the class of each picture file, a batch at a time."""

from __future__ import annotations

import functools
import itertools
import os
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence, TypedDict

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.core.arrays import Array
from ipucli.core.errors import RunError, UsageError
from ipucli.core.urls import is_url
from ipucli.datasets import pictures
from ipucli.datasets.own_pictures.listing import Folder, suffix_of
from ipucli.datasets.unpacking import DataPlace, unpacked
from ipucli.engine.inference import (
    Host,
    Output,
    logits_of,
    open_forward,
    outputs_of_files,
    pictures_per_batch,
)
from ipucli.engine.trained_model import TrainedModel
from ipucli.estimation.ridge import log_softmax
from ipucli.estimation.tagging import sigmoid
from ipucli.planning.steps import Batch
from ipucli.storage.archives import is_archive
from ipucli.storage.cache import STAGING_SECONDS, silently
from ipucli.system.installation import need_tensorflow


class LikelyClass(TypedDict, total=False):
    """Where a picture can have several labels, those that reach their thresholds are `chosen`."""

    label: int
    name: str
    confidence: float
    chosen: bool


class PredictionRecord(TypedDict):
    image: str
    classes: list[LikelyClass]
    problem: str | None
    checkpoint: str
    unknown: bool | None


class PictureToName(NamedTuple):
    """It has a `problem` if listing its folder has shown one."""

    path: str
    problem: str | None = None
    place: DataPlace = DataPlace()


def list_pictures(paths: Sequence[Path]) -> Iterator[PictureToName]:
    """Files as they are given, and the pictures in each folder or archive, in order of name."""
    for path in paths:
        if is_url(str(path).lower().replace(":/", "://", 1)):  # Path has dropped a slash.
            raise UsageError("predict reads no picture from a URL", "download it first")
        is_packed = is_archive(path) or suffix_of(path) == ".parquet"
        folder = unpacked(path, STAGING_SECONDS, silently) if is_packed else path
        if not os.path.isdir(folder):  # noqa: PTH112
            yield PictureToName(str(path))
            continue
        found = [
            PictureToName(file, problem, DataPlace(folder, str(path) if is_packed else None))
            for entries in Folder(folder).walk()
            for file, problem in {
                **dict.fromkeys(filter(_may_be_picture, entries.pictures)),
                **entries.faults,
            }.items()
        ]
        yield from found or [PictureToName(str(path), f"{path} holds no picture")]


def predict(
    model: TrainedModel, wanted: Sequence[PictureToName], top: int, *, tune_process: bool = False
) -> Iterator[PredictionRecord]:
    @functools.lru_cache(maxsize=None)
    def host() -> Host:
        need_tensorflow("this model")
        from ipucli.engine.backends.host.backend import HostBackend

        return HostBackend(model.plan, ProcessGroup(), tune_process=tune_process)

    batch_of = Batch(max(1, min(pictures_per_batch(model.plan), len(wanted))), 1, 1)
    output = Output.FEATURES if model.familiarity else Output.PROBABILITIES
    forward = open_forward(model.plan, batch_of, output, host, ProcessGroup(), len(wanted))
    forward.load(model.weights)
    paths = [picture.path for picture in wanted if not picture.problem]
    outputs = itertools.chain.from_iterable(outputs_of_files(model.plan, forward, paths))
    for picture in wanted:
        record = PredictionRecord(
            image=picture.place.shown(picture.path), classes=[], problem=None,
            checkpoint=model.source, unknown=None,
        )  # fmt: skip
        if isinstance(found := picture.problem or next(outputs), str):
            record["problem"] = picture.place.shown(found)
        else:
            probabilities, record["unknown"] = _answer(model, found)
            record["classes"] = _likeliest(model, probabilities, top)
        yield record


def _answer(model: TrainedModel, output: Array) -> tuple[Array, bool | None]:
    """A picture's probabilities, and whether it is unknown. To tell that, it has features."""
    if not model.familiarity:
        return output, None
    (unknown,) = model.familiarity.is_unknown(output[None], model.plan.config.known_share)
    logits = logits_of(model.plan.graph, model.weights, output[None])
    (found,) = np.exp(log_softmax(logits)) if model.thresholds is None else sigmoid(logits)
    return found, bool(unknown)


def _may_be_picture(path: str) -> bool:
    """A file with no suffix is more often a licence than a picture."""
    return bool(suffix_of(path)) or not pictures.fault_of(Path(path))


def _likeliest(model: TrainedModel, probabilities: Array, top: int) -> list[LikelyClass]:
    if not np.isfinite(probabilities).all():
        hint = "the run had diverged; try an earlier checkpoint"
        raise RunError(f"the outputs of {model.source} are not finite", hint)
    order, name = np.argsort(-probabilities, kind="stable").tolist(), model.plan.dataset.class_name

    def likely(n: int) -> LikelyClass:
        return LikelyClass(label=n, name=name(n), confidence=float(probabilities[n]))

    if model.thresholds is None:
        return [*map(likely, order[:top])]
    chosen = (probabilities >= model.thresholds).tolist()
    listed = (n for rank, n in enumerate(order) if chosen[n] or rank < top != 1)
    return [{**likely(n), "chosen": chosen[n]} for n in sorted(listed, key=lambda n: not chosen[n])]
