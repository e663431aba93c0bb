"""Reads how pictures are prepared, from timm's and from transformers' configs."""

from __future__ import annotations

from ipucli.models.preparation import (
    BICUBIC,
    BILINEAR,
    IMAGENET_SCALING,
    PILLOW_FILTERS,
    ChannelScaling,
    Preparation,
    Resizing,
)
from ipucli.models.pretrained.settings import Settings

_LARGEST_SIDE = 4096
# From this side on, transformers' processor for ResNets squashes pictures and does not crop.
_SQUASHED_FROM = 384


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
