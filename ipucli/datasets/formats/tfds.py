"""Published data sets, as TensorFlow Datasets leaves them on disk."""

from __future__ import annotations

import io
import re
from pathlib import Path

import numpy as np

from ipucli.core.errors import damaged, read_bytes
from ipucli.datasets import tfrecords
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.samples import Images, SplitContents


def find(dataset: Dataset, folder: Path | None, split: Split) -> SplitContents | None:
    word = "train" if split is Split.TRAIN else "test"
    root, shards = find_shards(dataset.name.replace("-", "_"), word, folder)
    return SplitContents(_decode(shards), root) if shards else None


def find_shards(name: str, split: str, folder: Path | None) -> tuple[Path, list[Path]]:
    """The folder that was searched last, and the shards of the newest version under it."""
    for root in [folder] if folder else [Path(), Path.home() / "tensorflow_datasets"]:
        patterns = (f"{above}*.*.*[0-9]" for above in ("", f"{name}/", f"tensorflow_*/{name}/"))
        # The folder of a download that was broken off has "incomplete" in its name.
        versions = [p for each in patterns for p in root.glob(each) if "incomplete" not in p.name]
        versions.sort(key=lambda path: [*map(int, re.findall(r"\d+", path.name))], reverse=True)
        for place in (*versions, root):
            if shards := tfrecords.whole_shards(place, f"{name}-{split}.tfrecord"):
                return root, shards
    return root, []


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
