"""One sample as a person would look it up: its name, and its picture."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from ipucli.datasets import tfrecords
from ipucli.datasets.pictures import open_picture
from ipucli.datasets.samples import Images, PictureFiles, Samples


def sample_name(samples: Samples, index: int) -> str:
    """A file's path, a shard's with the record's number in it, or the image's number."""
    if isinstance(samples, PictureFiles):
        return samples.paths[index]
    if isinstance(samples, Images):
        return f"image {index}"
    shard, number = samples.locate(index)
    return f"{samples.shards[shard]}, record {number + 1}"


def sample_picture(samples: Samples, index: int, least_side: int) -> Image.Image:
    if isinstance(samples, PictureFiles):
        return open_picture(Path(samples.paths[index]), least_side)
    if isinstance(samples, Images):
        return Image.fromarray(np.squeeze(samples.pixels[index % len(samples.pixels)]))
    shard, number = samples.locate(index)
    path, (start, end) = samples.shards[shard], samples.boundaries[shard][number : number + 2]
    record = tfrecords.read_tfrecord(path, int(start), int(end))
    encoded, _ = tfrecords.features(path, record, samples.form.image, samples.form.label)
    return Image.open(io.BytesIO(encoded), formats=["JPEG", "PNG"])
