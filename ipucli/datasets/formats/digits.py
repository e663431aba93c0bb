"""The 1,797 handwritten digits of E. Alpaydin and C. Kaynak. See digits-CREDIT.txt."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets.catalogue import Dataset, Split
from ipucli.datasets.formats.idx import read_array
from ipucli.datasets.samples import Images, SplitContents
from ipucli.storage.cache import OnProgress

_HOLD_OUT_EVERY = 5
_DARKEST = 16


def read(
    dataset: Dataset, folder: Path | None, split: Split, progress: OnProgress
) -> SplitContents:
    here = Path(__file__).parent
    ink = read_array(here / "digits-images-idx3-ubyte.gz", 3)
    labels = read_array(here / "digits-labels-idx1-ubyte.gz", 1)
    held_out = np.arange(len(labels)) % _HOLD_OUT_EVERY == 0
    chosen = held_out if split is Split.VALIDATION else ~held_out
    stretch = _bilinear(ink.shape[1], dataset.native_shape[0])
    pixels = np.rint(stretch @ ink[chosen] @ stretch.T * (255 / _DARKEST)).astype(np.uint8)
    return SplitContents(Images(pixels[..., None], labels[chosen], len(pixels)))


def _bilinear(old: int, new: int) -> Array:
    """The matrix that resizes one axis, with pixel centres aligned."""
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    weights: Array = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(old)))
    return weights
