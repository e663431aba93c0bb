"""Reads a published model's configs: each value, and how its pictures are prepared."""

from __future__ import annotations

import math
from typing import Any, Mapping, TypeVar

from ipucli.models.preparation import (
    BICUBIC,
    BILINEAR,
    IMAGENET_SCALING,
    PILLOW_FILTERS,
    ChannelScaling,
    Preparation,
    Resizing,
)

Default = TypeVar("Default")
_LARGEST_SIDE = 4096
# From this side on, transformers' processor for ResNets squashes pictures and does not crop.
_SQUASHED_FROM = 384


class UnsupportedError(Exception):
    """Its text reads well after the model's name."""


class Settings:
    """`used` are the values that were asked for, and so all that is needed to read it again."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self.used: dict[str, Any] = {}

    def raw(self, key: str, default: Any = None) -> Any:
        if self._given.get(key) is None:
            return default
        self.used[key] = self._given[key]
        return self._given[key]

    def whole(self, key: str, default: int, most: int) -> int:
        return self.as_whole(key, self.raw(key, default), most)

    def wholes(self, key: str, default: tuple[int, ...], most: int) -> tuple[int, ...]:
        values = self.raw(key, default)
        if not isinstance(values, (list, tuple)) or not 0 < len(values) <= 8:
            raise self.refusal(key, values)
        return tuple(self.as_whole(key, value, most) for value in values)

    def as_whole(self, key: str, value: object, most: int) -> int:
        if type(value) is not int or not 0 < value <= most:
            raise self.refusal(key, value)
        return value

    def number(self, key: str, default: float) -> float:
        value = self.raw(key, default)
        if type(value) not in (int, float) or not 0 < value <= 64:
            raise self.refusal(key, value)
        return float(value)

    def for_each_channel(self, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
        values = self.raw(key, default)
        values = values if isinstance(values, (list, tuple)) else [values] * 3
        if len(values) != 3 or not all(
            type(v) in (int, float) and math.isfinite(v) for v in values
        ):
            raise self.refusal(key, values)
        return tuple(map(float, values))

    def one_of(self, key: str, default: Default, *others: Default) -> Default:
        value: Default = self.raw(key, default)
        if value not in (default, *others):
            raise self.refusal(key, value)
        return value

    @staticmethod
    def refusal(key: str, value: object) -> UnsupportedError:
        return UnsupportedError(f"has {key}: {str(value)[:60]}, which ipucli cannot build")


def timm_preparation(given: Settings) -> Preparation:
    channels, *sides = given.wholes("input_size", (3, 224, 224), _LARGEST_SIDE)
    if channels != 3 or len(sides) != 2 or sides[0] != sides[1]:
        raise given.refusal("input_size", [channels, *sides])
    given.one_of("crop_mode", "center")
    is_bicubic = given.one_of("interpolation", "bilinear", "bicubic") == "bicubic"
    resizing = Resizing(
        BICUBIC if is_bicubic else BILINEAR, given.number("crop_pct", 0.875), "even"
    )
    scaling = _scaling(given, "mean", "std", IMAGENET_SCALING)
    return _checked(given, Preparation((*sides, 3), scaling, resizing))


def transformers_preparation(given: Settings, family: str) -> Preparation:
    """What a config leaves out is as in the family's own processor."""
    given.one_of("do_resize", True)
    given.one_of("do_rescale", True)
    if abs(255 * given.number("rescale_factor", 1 / 255) - 1) > 1e-6:
        raise given.refusal("rescale_factor", given.raw("rescale_factor"))
    side, share = _side(given, "size", 256 if family == "dinov2" else 224), None
    if family == "resnet" and side < _SQUASHED_FROM:
        share = given.number("crop_pct", 0.875)
    elif family != "resnet" and given.one_of("do_center_crop", family == "dinov2", True, False):
        side, resized = _side(given, "crop_size", 224), side
        share = side / resized
    usual_filter = PILLOW_FILTERS.index(BILINEAR if family == "vit" else BICUBIC)
    resample = PILLOW_FILTERS[given.one_of("resample", usual_filter, *range(6))]
    usual = ChannelScaling((0.5,) * 3, (0.5,) * 3) if family == "vit" else IMAGENET_SCALING
    scaling = _scaling(given, "image_mean", "image_std", usual)
    if not given.one_of("do_normalize", True, False):
        scaling = ChannelScaling((0.0,) * 3, (1.0,) * 3)
    return _checked(given, Preparation((side, side, 3), scaling, Resizing(resample, share, "down")))


def _side(given: Settings, key: str, default: int) -> int:
    size = given.raw(key, default)
    sides = [side for side in size.values() if side] if isinstance(size, dict) else [size]
    if not sides or sides[1:] not in ([], sides[:1]):
        raise given.refusal(key, size)
    return given.as_whole(key, sides[0], _LARGEST_SIDE)


def _scaling(given: Settings, mean: str, deviation: str, usual: ChannelScaling) -> ChannelScaling:
    scaling = ChannelScaling(*map(given.for_each_channel, (mean, deviation), usual))
    if min(scaling.deviation) <= 0:
        raise given.refusal(deviation, scaling.deviation)
    return scaling


def _checked(given: Settings, preparation: Preparation) -> Preparation:
    if (share := preparation.resizing.crop_share) and share > 1:
        raise given.refusal("the crop's share", share)
    return preparation
