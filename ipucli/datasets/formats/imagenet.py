"""ImageNet, from the TFRecords of Graphcore's application or of TensorFlow Datasets."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ipucli.core.errors import MachineError, damaged
from ipucli.datasets import tfrecords
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.formats import tfds
from ipucli.datasets.samples import SplitContents, TfRecordForm, TfRecords
from ipucli.datasets.tfrecord_reader import check_label
from ipucli.storage.cache import OnProgress

_APPLICATION = TfRecordForm("image/encoded", "image/class/label", first_label=1)
_TFDS = TfRecordForm("image", "label", first_label=0)


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    word = "train" if split is Split.TRAIN else "validation"
    root, shards, form = _find(dataset, folder, word)
    boundaries = []
    for number, shard in enumerate(shards, 1):
        boundaries.append(found := tfrecords.boundaries(shard))
        if len(found) > 1:
            first = tfrecords.read_tfrecord(shard, *found[:2].tolist())
            label = tfrecords.features(shard, first, form.image, form.label)[1]
            check_label(str(shard), label, form, dataset.classes)
        progress(f"indexing {word} records", number, len(shards))
    counts = [len(found) - 1 for found in boundaries]
    if 0 in counts and max(counts) != 1:  # With fewer records than shards, some must be empty.
        raise damaged(shards[counts.index(0)], "is empty")
    ends = np.cumsum([0, *counts])
    records = TfRecords(shards, ends[:-1], boundaries, int(ends[-1]), form, {})
    return SplitContents(records, root, where=f"in {shards[0].parent}")


def _find(
    dataset: Dataset, folder: Path | None, word: str
) -> tuple[Path, list[Path], TfRecordForm]:
    root = folder or Path()
    for place in (root, root / word, root / "imagenet-data", root / dataset.name):
        if shards := tfrecords.whole_shards(place, word):
            return root, shards, _APPLICATION
    searched, shards = tfds.find_shards("imagenet2012", word, folder)
    if shards:
        return searched, shards, _TFDS
    hint = "set dataset-path to the folder of TFRecords, or try --synthetic-data host"
    if any(root.glob("train/*/")):
        hint = "for a folder of pictures for each class, set dataset: folder"
    message = f"no {dataset.name} in {root.absolute()}: no file is named like {word}-00000-of-01024"
    raise MachineError(message, hint)
