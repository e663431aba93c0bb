"""Tells the pictures that a run trained on from new ones, wherever they now lie."""

from __future__ import annotations

import heapq
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.datasets import loading
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.formats.folders import EVERY_PICTURE
from ipucli.datasets.samples import PictureFiles, SplitContents
from ipucli.storage.cache import OnProgress, fingerprint

_REMEMBERED = 256


class TrainedPictures(NamedTuple):
    """`digests` are a sample of the training pictures'. The run may have `held_out` a share.

    A checkpoint without digests has only the `path` and the `size` of its training pictures.
    """

    digests: frozenset[str]
    held_out: bool
    path: Path | None
    size: int | None

    @classmethod
    def of(cls, memo: Mapping[str, Any], path: Path | None, size: int | None) -> TrainedPictures:
        return cls(frozenset(memo.get("pictures", ())), memo.get("held_out", True), path, size)


def remembered(training: SplitContents) -> dict[str, object]:
    """What a checkpoint's memo keeps. The lowest digests are as good as a random sample."""
    if not isinstance(training.samples, PictureFiles):
        return {}
    sample = heapq.nsmallest(_REMEMBERED, set(training.samples.digests))
    whole = fingerprint(training.samples.digests, training.samples.labels.tolist())
    return {"pictures": sample, "held_out": training.is_share, "data": whole}


def load_for_scoring(
    dataset: Dataset, folder: Path | None, trained: TrainedPictures, progress: OnProgress
) -> SplitContents:
    """Every picture of a folder with no splits; of the run's own, those that it held out."""

    def load(
        split: Split, as_dataset: Dataset = dataset, at: Path | None = folder
    ) -> SplitContents:
        return loading.load(as_dataset, at, split, None, progress)

    found = load(Split.VALIDATION, dataset._replace(validation_split=EVERY_PICTURE))
    if not (known := trained.digests) and trained.path:
        try:
            before = load(Split.TRAIN, at=trained.path)
            known, trained = _digests(before), trained._replace(held_out=before.is_share)
        except MachineError:  # It has moved, so only its size is left to know it by.
            if found.is_share and (here := load(Split.TRAIN)).samples.size == trained.size:
                known = _digests(here)
    remarks = []
    if found.is_share:
        message = f"every picture of {folder} is scored"
        could_hold_out = trained.held_out and dataset.validation_split != 0
        if could_hold_out and 2 * len(known & _digests(found)) > len(known):
            found = load(Split.VALIDATION)
            message = f"the run trained on {folder}, so only what it held out is scored"
        remarks.append(Finding("scored-pictures", Severity.NOTE, message, option="dataset-path"))
    if isinstance(found.samples, PictureFiles):
        pairs = zip(found.samples.paths, found.samples.digests)
        if seen := next((path for path, digest in pairs if digest in known), None):
            message = f"the run trained on some of these pictures, such as {seen}"
            hint = "the score flatters it, so use pictures that it has not seen"
            remarks.append(Finding("picture-in-both-splits", Severity.WARNING, message, hint))
    return found._replace(remarks=[*found.remarks, *remarks])


def _digests(contents: SplitContents) -> frozenset[str]:
    return frozenset(contents.samples.digests if isinstance(contents.samples, PictureFiles) else ())
