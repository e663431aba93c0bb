"""What reading a split gives. The engine can decode each of the three kinds of samples."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence, Union

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.findings import Finding

# What stands in for a sample that cannot be read. Its target is all zeros, so it gives no loss.
GREY, NO_LABEL = 128, -1


class Images(NamedTuple):
    """Samples in memory. `pixels` are bytes, as (image, height, width, channel).

    Sample i is row i mod len(pixels), so synthetic data can be any `size` in little memory.
    """

    pixels: Array
    labels: Array
    size: int


class Unreadable(NamedTuple):
    """Why a sample was passed over. One that `ends_run` shows that the data set is another."""

    why: str
    ends_run: bool = False


class PictureFiles(NamedTuple):
    """Samples that are each a picture file of any size. `digests` stand for the files' bytes.

    `lost` fills while a run reads them, with the indices of those that can no longer be read.
    """

    paths: list[str]
    labels: Array
    digests: list[str]
    lost: dict[int, Unreadable]

    @property
    def size(self) -> int:
        return len(self.paths)


class TfRecordForm(NamedTuple):
    """The names of a record's features, and the label that its first class has."""

    image: str
    label: str
    first_label: int


class TfRecords(NamedTuple):
    """Samples in TFRecord files, of which only an index is in memory.

    `firsts` is the number of each shard's first record, and `boundaries` its records' places.
    `lost` is as for picture files.
    """

    shards: list[Path]
    firsts: Array
    boundaries: list[Array]
    size: int
    form: TfRecordForm
    lost: dict[int, Unreadable]

    def locate(self, index: int) -> tuple[int, int]:
        """The number of the record's shard, and its own number in that shard."""
        shard = int(np.searchsorted(self.firsts, index, "right")) - 1
        return shard, index - int(self.firsts[shard])


Samples = Union[Images, PictureFiles, TfRecords]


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
