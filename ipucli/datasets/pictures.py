"""One picture file, whatever its name says, as upright RGB pixels."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ipucli.core.arrays import Array

# Pillow hands some other formats, such as EPS, to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM")
_LEAST_AREA = 0.35
warnings.filterwarnings("ignore", module=r"PIL\.")  # Of odd metadata, in the middle of a run.


def open_picture(path: Path, least_side: int) -> Image.Image:
    """JPEGs are decoded at a reduced scale where that leaves `least_side` pixels."""
    with Image.open(path, formats=_FORMATS) as file:
        file.draft(None, (least_side, least_side))
        picture: Image.Image = ImageOps.exif_transpose(file)
    if picture.mode.startswith("I"):  # 16 bits, which converting would clip and not scale.
        picture = Image.fromarray((np.asarray(picture) // 257).astype(np.uint8))
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        picture = Image.alpha_composite(
            Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
        )
    return picture.convert("RGB")


def fault_of(path: Path) -> str | None:
    """Why it cannot be read, if so."""
    try:
        open_picture(path, 8)
    except UnidentifiedImageError:
        with path.open("rb") as file:
            head = file.read(12)
        if head[4:8] == b"ftyp" and head[8:10] in (b"he", b"mi"):
            return "is HEIC: convert it with `heif-convert`, or on a Mac `sips -s format jpeg`"
        if head[4:11] == b"ftypavi":
            return "is AVIF: convert it with `avifdec`"
        return "is no picture" if head else "is empty"
    except IsADirectoryError:
        return f"is a folder: name the pictures in it, as in {path}/*"
    except Exception as error:  # A decoder can raise anything at damaged bytes.
        return f"cannot be read: {getattr(error, 'strerror', None) or error}"
    return None


def square(path: Path, side: int, augmentation: int | None = None) -> Array:
    """The middle of the picture; or, seeded by `augmentation`, a random part, perhaps mirrored."""
    picture = open_picture(path, 2 * side)
    width, height = picture.size
    wide = high = float(min(width, height))
    left, top, mirrored = 0.5, 0.5, False
    if augmentation is not None:
        area, stretch, left, top, flip = np.random.default_rng(augmentation).random(5)
        pixels, ratio = (
            width * height * (_LEAST_AREA + (1 - _LEAST_AREA) * area),
            (4 / 3) ** (2 * stretch - 1),
        )
        wide, high = min(width, math.sqrt(pixels * ratio)), min(height, math.sqrt(pixels / ratio))
        mirrored = flip < 0.5
    x, y = left * (width - wide), top * (height - high)
    box = (x, y, min(x + wide, width), min(y + high, height))
    resized = np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR, box))
    return resized[:, ::-1] if mirrored else resized
