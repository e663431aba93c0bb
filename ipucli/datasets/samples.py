"""What reading a split gives. The engine can decode each of the three kinds of samples."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence, Union

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.findings import Finding
from ipucli.datasets import tfrecords


class Images(NamedTuple):
    """Samples in memory. `pixels` are bytes, as (image, height, width, channel).

    Sample i is row i mod len(pixels), so synthetic data can be any `size` in little memory.
    """

    pixels: Array
    labels: Array
    size: int


class PictureFiles(NamedTuple):
    """Samples that are each a picture file of any size. `digests` stand for the files' bytes.

    `lost` fills while a run reads them: by index, why a file can no longer be read.
    """

    paths: list[str]
    labels: Array
    digests: list[str]
    lost: dict[int, str]

    @property
    def size(self) -> int:
        return len(self.paths)


class RecordForm(NamedTuple):
    """The names of a record's features, and the label that its first class has."""

    image: str
    label: str
    first_label: int


class Records(NamedTuple):
    """Samples in TFRecord files, of which only an index is in memory.

    `firsts` is the number of each shard's first record, and `boundaries` its records' places.
    """

    shards: list[Path]
    firsts: Array
    boundaries: list[Array]
    size: int
    form: RecordForm

    def read(self, indices: Array) -> Array:
        records = np.empty(len(indices), object)
        for row, shard in enumerate(np.searchsorted(self.firsts, indices, "right") - 1):
            number = indices[row] - self.firsts[shard]
            start, end = self.boundaries[shard][number : number + 2].tolist()
            records[row] = tfrecords.read_record(self.shards[shard], start, end)
        return records


Samples = Union[Images, PictureFiles, Records]


class SplitContents(NamedTuple):
    """`folder` is where the data set was found, if it was on disk.

    `class_names` are empty unless the files name the classes. `skipped` says, of each file that
    was left out, why, and `ignored` are files that hold no samples. `where` reads well after
    "40 images". It `is_share` if both splits are taken from the same pictures.
    """

    samples: Samples
    folder: Path | None = None
    class_names: tuple[str, ...] = ()
    skipped: Sequence[str] = ()
    where: str = ""
    is_share: bool = False
    remarks: Sequence[Finding] = ()
    ignored: Sequence[Path] = ()
