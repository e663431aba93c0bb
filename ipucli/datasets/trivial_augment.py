"""TrivialAugment (Müller and Hutter, 2021), with its wide ranges: one change for each image."""

from __future__ import annotations

from typing import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ipucli.core.arrays import Array
from ipucli.datasets.samples import GREY

# A change gets a strength from -1 to 1.
Change = Callable[[Image.Image, float], Image.Image]
_STRENGTHS = np.linspace(-1, 1, 61).tolist()
_FURTHEST_SHIFT = 0.3


def _grey(image: Image.Image) -> tuple[int, ...]:
    return (GREY,) * len(image.getbands())


def _moved(image: Image.Image, across: float = 0, down: float = 0, *shift: float) -> Image.Image:
    """Shear it about its middle, and shift it by shares of its sides."""
    (width, height), (right, lower) = image.size, shift or (0, 0)
    matrix = (
        1,
        across,
        right * width - across * height / 2,
        down,
        1,
        lower * height - down * width / 2,
    )
    how = Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    return image.transform(image.size, *how, fillcolor=_grey(image))


CHANGES: tuple[Change, ...] = (
    lambda image, _: image,
    lambda image, _: ImageOps.autocontrast(image),
    lambda image, _: ImageOps.equalize(image),
    lambda image, x: image.rotate(135 * x, Image.Resampling.BILINEAR, fillcolor=_grey(image)),
    lambda image, x: _moved(image, 0.99 * x),
    lambda image, x: _moved(image, 0, 0.99 * x),
    lambda image, x: _moved(image, 0, 0, _FURTHEST_SHIFT * x, 0),
    lambda image, x: _moved(image, 0, 0, 0, _FURTHEST_SHIFT * x),
    lambda image, x: ImageOps.solarize(image, round(256 * (1 - abs(x)))),
    lambda image, x: ImageOps.posterize(image, 8 - round(6 * abs(x))),
    lambda image, x: ImageEnhance.Color(image).enhance(1 + 0.99 * x),
    lambda image, x: ImageEnhance.Contrast(image).enhance(1 + 0.99 * x),
    lambda image, x: ImageEnhance.Brightness(image).enhance(1 + 0.99 * x),
    lambda image, x: ImageEnhance.Sharpness(image).enhance(1 + 0.99 * x),
)
WAYS = len(CHANGES) * len(_STRENGTHS)


def change_each(images: Array, ways: Array) -> Array:
    """`ways` has a number below WAYS for each image."""
    changed = np.empty_like(images)
    for pixels, way, result in zip(images, ways.tolist(), changed):
        strength, change = divmod(way, len(CHANGES))
        image = Image.fromarray(pixels if pixels.shape[-1] > 1 else pixels[..., 0])
        result[:] = np.atleast_3d(np.asarray(CHANGES[change](image, _STRENGTHS[strength])))
    return changed
