"""How a published model wants its pictures resized and scaled."""

from __future__ import annotations

from typing import NamedTuple

# Pillow's numbers for its filters.
BILINEAR, BICUBIC = 2, 3


class Resizing(NamedTuple):
    """The short side is resized until a square is `crop_share` of it, and the middle is kept.

    Without a `crop_share`, the whole picture is squashed into the square. An odd margin is
    rounded to even if it `rounds_margin`, and otherwise down.
    """

    filter: int
    crop_share: float | None
    rounds_margin: bool = False


class ChannelScaling(NamedTuple):
    """Pixels are divided by 255, and then scaled by these for red, green and blue."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


IMAGENET_SCALING = ChannelScaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Preparation(NamedTuple):
    side: int
    resizing: Resizing
    scaling: ChannelScaling
