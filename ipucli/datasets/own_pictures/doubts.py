"""Warnings about pictures that can be read, but that would give a poor or a flattering result."""

from __future__ import annotations

from collections import Counter
from typing import Iterator, Mapping, Sequence

import numpy as np

from ipucli.core.findings import Finding, Severity
from ipucli.core.text import count, few, listing
from ipucli.datasets.own_pictures.examining import PictureFacts
from ipucli.datasets.samples import PictureFiles

# A class is rare if the largest has this many times its pictures, or it has only one.
_RARE_RATIO = 10


def doubts_about_pixels(examined: Mapping[str, PictureFacts]) -> Iterator[Finding]:
    deep = [path for path, each in examined.items() if each.range]
    ranges = Counter(examined[path].range for path in deep)
    if ranges:
        ways = listing(f"{number:,} from {way}" for way, number in ranges.most_common())
        message = f"pictures of more than 8 bits, such as {deep[0]}, are scaled: {ways}"
        if len(ranges) == 1 and not next(iter(ranges)).startswith("darkest"):
            yield Finding("deep-pictures", Severity.NOTE, message, None, "dataset-path")
        else:
            hint = "if brightness tells the classes apart, save them all with 8 bits, scaled alike"
            yield _warning("deep-pictures", message, hint)
    blank = [path for path, each in examined.items() if each.is_blank]
    if 2 * len(blank) > len(examined):
        message = f"{len(blank):,} of {len(examined):,} pictures, such as {blank[0]}, are blank"
        hint = "save them with 8 bits and no transparency, scaled to use the whole range"
        yield _warning("blank-pictures", f"{message}: nearly black, or all white", hint)


def doubts_about_splits(
    training: PictureFiles, validation: PictureFiles | None, names: Sequence[str]
) -> Iterator[Finding]:
    sizes = np.bincount(training.labels, minlength=len(names)).tolist()
    limit = max(max(sizes) // _RARE_RATIO, int(max(sizes) > 1))
    if rare := sorted((size, name) for name, size in zip(names, sizes) if size <= limit):
        listed = few(f"{name} has {size:,}" for size, name in rare)
        message = f"{listed}, where the largest class has {count(max(sizes), 'training picture')}"
        yield _warning("rare-class", message, "add pictures, or remove or merge such classes")
    if not validation:
        return
    trained = dict(zip(training.digests, training.paths))
    pairs = zip(validation.digests, validation.paths)
    if twins := [(path, trained[digest]) for digest, path in pairs if digest in trained]:
        message = (
            f"{len(twins):,} of {count(validation.size, 'validation picture')} "
            f"{'is' if len(twins) == 1 else 'are'} also in training, which flatters the score: "
            f"{twins[0][0]} is the same as {twins[0][1]}"
        )
        yield _warning("picture-in-both-splits", message, "keep one copy of each")
    scored = set(validation.labels.tolist())
    if unscored := [name for n, name in enumerate(names) if n not in scored and sizes[n] > limit]:
        message = f"there is no validation picture of {few(unscored)}"
        yield _warning("rare-class", message, "add some, or the score says nothing of them")


def _warning(rule: str, message: str, hint: str) -> Finding:
    return Finding(rule, Severity.WARNING, message, hint, "dataset-path")
