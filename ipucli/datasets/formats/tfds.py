"""MNIST, CIFAR and their like, as TensorFlow Datasets leaves them on disk."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from ipucli.datasets import tfrecords
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.faults import damaged, read_bytes
from ipucli.datasets.samples import Images, SplitContents


def find(dataset: Dataset, folder: Path | None, split: Split) -> SplitContents | None:
    name = dataset.name.replace("-", "_")
    stem = f"{name}-{'train' if split is Split.TRAIN else 'test'}.tfrecord"
    for root in [folder] if folder else [Path(), Path.home() / "tensorflow_datasets"]:
        # The folder of a download that was broken off has "incomplete" in its name.
        versions = sorted([*root.glob(f"{name}/*.*.*[0-9]"), *root.glob("*.*.*[0-9]")])
        for place in (*(each for each in versions[::-1] if "incomplete" not in each.name), root):
            if shards := tfrecords.whole_shards(place, stem):
                return SplitContents(_decode(shards), root)
    return None


def _decode(shards: list[Path]) -> Images:
    from PIL import Image

    pixels, labels = [], []
    for shard in shards:
        content, edges = read_bytes(shard), tfrecords.boundaries(shard).tolist()
        for start, end in zip(edges, edges[1:]):
            record = content[start + tfrecords.HEADER : end - tfrecords.FOOTER]
            png, label = tfrecords.features(shard, record, "image", "label")
            try:
                pixels.append(
                    np.atleast_3d(np.asarray(Image.open(io.BytesIO(png), formats=["PNG"])))
                )
            except (OSError, SyntaxError, ValueError) as error:
                raise damaged(shard, "has an image that cannot be read") from error
            labels.append(label)
    if len({image.shape for image in pixels}) > 1:
        raise damaged(shards[0], "has images of different sizes")
    return Images(np.stack(pixels), np.array(labels), len(labels))
