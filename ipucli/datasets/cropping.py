"""From a picture of any size to the square that a model takes."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Tuple

import numpy as np
from PIL import Image

from ipucli.core.arrays import Array
from ipucli.datasets.pictures import open_picture
from ipucli.models.preparation import BILINEAR, Resizing

# Left, top, right and bottom, in the picture's own pixels.
Part = Tuple[float, float, float, float]
_LEAST_AREA = 0.35


def square(
    path: Path, side: int, augmentation: int | None = None, resizing: Resizing | None = None
) -> Array:
    """The middle of the picture; or, seeded by `augmentation`, a random part, perhaps mirrored."""
    picture, mirrored = open_picture(path, 2 * side), False
    if augmentation is not None:
        *draws, flip = np.random.default_rng(augmentation).random(5)
        part, mirrored = _random_part(*picture.size, *draws), flip < 0.5
    elif resizing:
        part = _published_part(*picture.size, side, resizing)
    else:
        part = _placed(*picture.size, min(picture.size), min(picture.size), 0.5, 0.5)
    resample = Image.Resampling(resizing.filter if resizing else BILINEAR)
    resized = np.asarray(picture.resize((side, side), resample, part))
    return resized[:, ::-1] if mirrored else resized


def _random_part(width: int, height: int, area: float, stretch: float, *place: float) -> Part:
    pixels = width * height * (_LEAST_AREA + (1 - _LEAST_AREA) * area)
    ratio = (4 / 3) ** (2 * stretch - 1)
    wide, high = min(width, math.sqrt(pixels * ratio)), min(height, math.sqrt(pixels / ratio))
    return _placed(width, height, wide, high, *place)


def _placed(width: int, height: int, wide: float, high: float, left: float, top: float) -> Part:
    x, y = left * (width - wide), top * (height - high)
    return x, y, min(x + wide, width), min(y + high, height)


def _published_part(width: int, height: int, side: int, resizing: Resizing) -> Part:
    """The part that is left if the whole picture is resized to whole pixels and then cropped."""
    if resizing.crop_share is None:
        return 0, 0, width, height
    short, edges = int(side / resizing.crop_share + 1e-9), []
    for length in (width, height):
        resized = short * length // min(width, height)
        margin = round((resized - side) / 2) if resizing.rounds_margin else (resized - side) // 2
        edges.append((margin * length / resized, (margin + side) * length / resized))
    (left, right), (top, bottom) = edges
    return left, top, right, bottom
