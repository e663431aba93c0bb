"""ImageNet, from the TFRecords of Graphcore's application."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ipucli.core.errors import MachineError
from ipucli.datasets import tfrecords
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.faults import damaged
from ipucli.datasets.samples import Records, SplitContents
from ipucli.storage.cache import OnProgress

IMAGE, LABEL = "image/encoded", "image/class/label"


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    root, word = folder or Path(), "train" if split is Split.TRAIN else "validation"
    for place in (root, root / word, root / "imagenet-data", root / dataset.name):
        if shards := tfrecords.whole_shards(place, word):
            break
    else:
        raise MachineError(
            f"no {dataset.name} in {root.absolute()}: no file is named like {word}-00000-of-01024",
            "set dataset-path to the folder of TFRecords, or try --synthetic-data host",
        )
    boundaries = []
    for number, shard in enumerate(shards, 1):
        boundaries.append(found := tfrecords.boundaries(shard))
        if len(found) > 1:
            first = tfrecords.read_record(shard, *found[:2].tolist())
            label = tfrecords.features(shard, first, IMAGE, LABEL)[1]
            if not 1 <= label <= dataset.classes:
                message = f"{shard} has the label {label}, but they go from 1 to {dataset.classes}"
                raise MachineError(message, "check that this is ImageNet, or set num-classes")
        progress(f"indexing {word} records", number, len(shards))
    counts = [len(found) - 1 for found in boundaries]
    if 0 in counts and max(counts) != 1:  # With fewer records than shards, some must be empty.
        raise damaged(shards[counts.index(0)], "is empty")
    ends = np.cumsum([0, *counts])
    return SplitContents(Records(shards, ends[:-1], boundaries, int(ends[-1])), root)
