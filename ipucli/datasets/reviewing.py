"""Looks over the splits that were read, and sums up what the user should know of them."""

from __future__ import annotations

from typing import Callable, Iterator, Mapping

import numpy as np

from ipucli.core.findings import Finding, Severity
from ipucli.core.text import count
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.own_pictures.doubts import doubts_about_splits
from ipucli.datasets.samples import PictureFiles, SplitContents, TfRecords
from ipucli.datasets.summary import DataSummary, SplitSummary

_MOST_NAMED = 50


def summarise(
    dataset: Dataset, loaded: Mapping[Split, SplitContents], shown: Callable[[str], str]
) -> DataSummary | None:
    """Sum up data from the user's disk. `shown` rewrites the paths in a text for the user."""
    if not any(contents.folder for contents in loaded.values()):
        return None
    names = next(iter(loaded.values())).class_names or dataset.class_names
    splits = {}
    for split, (samples, folder, *_) in loaded.items():
        per_class = None
        if not isinstance(samples, TfRecords):
            per_class = np.bincount(
                samples.labels, minlength=len(names) or dataset.classes
            ).tolist()
        splits[split] = SplitSummary(
            shown(loaded[split].where or f"in {folder}"), samples.size, per_class
        )
    ignored = {str(path): None for contents in loaded.values() for path in contents.ignored}
    return DataSummary(splits, names, [*map(shown, _skipped(loaded))], [*map(shown, ignored)])


def data_findings(loaded: Mapping[Split, SplitContents], *, name_each: bool) -> Iterator[Finding]:
    """With `name_each`, every picture that cannot be read gets a finding of its own."""
    yield from _unreadable(_skipped(loaded), name_each=name_each)
    remarks = dict.fromkeys(remark for contents in loaded.values() for remark in contents.remarks)
    files = {s: c.samples for s, c in loaded.items() if isinstance(c.samples, PictureFiles)}
    if Split.TRAIN not in files:  # To score on the test pictures is what they are for.
        yield from (remark for remark in remarks if remark.rule != "test-as-validation")
        return
    yield from remarks
    names = loaded[Split.TRAIN].class_names
    yield from doubts_about_splits(files[Split.TRAIN], files.get(Split.VALIDATION), names)


def _skipped(loaded: Mapping[Split, SplitContents]) -> list[str]:
    return [*dict.fromkeys(fault for contents in loaded.values() for fault in contents.skipped)]


def _unreadable(faults: list[str], *, name_each: bool) -> Iterator[Finding]:
    def warning(message: str, hint: str | None = None) -> Finding:
        return Finding("unreadable-picture", Severity.WARNING, message, hint, "dataset-path")

    if name_each:
        yield from map(warning, faults[:_MOST_NAMED])
        if faults[_MOST_NAMED:]:
            more = f"{len(faults) - _MOST_NAMED:,} more pictures cannot be read"
            yield warning(more, "--format json lists them all, under data.skipped")
    elif faults:
        message = f"skipping {count(len(faults), 'picture')}; the first, {faults[0]}"
        yield warning(message, "`ipucli validate --check-data` names them")
