"""One picture file, whatever its name says, as upright RGB pixels."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Tuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ipucli.core.arrays import Array
from ipucli.core.errors import install_hint, is_importable
from ipucli.datasets.bit_depth import ValueRange, value_range

Box = Tuple[int, int, int, int]

MOST_PIXELS = 300_000_000
# Pillow hands some other formats, such as EPS, to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
# A picture with more pixels is shrunk a band at a time, and only one is in memory at once.
_LARGE, _BAND = 30_000_000, 2_000_000
_ONE_LARGE_PICTURE = threading.Lock()
_ORIENTATION, _BITS_PER_SAMPLE, _SAMPLE_FORMAT = 0x0112, 258, 339
warnings.filterwarnings("ignore", module=r"PIL\.")  # Of odd metadata, in the middle of a run.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Decoded(NamedTuple):
    """`range` is None for a file of 8 bits."""

    picture: Image.Image
    range: ValueRange | None = None


def open_picture(path: Path, least_side: int) -> Image.Image:
    return decode_picture(path, least_side).picture


def decode_picture(path: Path, least_side: int) -> Decoded:
    """JPEGs and large pictures come back smaller, where that leaves `least_side` pixels."""
    try:
        file = Image.open(path, formats=_formats())
    except UnidentifiedImageError:
        if not _head(path).startswith((b"II", b"MM")):
            raise
        return _deep_colour_tiff(path, least_side)
    is_large = file.width * file.height > _LARGE
    with _ONE_LARGE_PICTURE if is_large else contextlib.nullcontext(), contextlib.closing(file):
        if file.mode == "RGB" and max(_tag(file, _BITS_PER_SAMPLE)) > 8:
            # Pillow would keep only each value's high byte, but knows more compressions.
            with contextlib.suppress(ValueError, ImportError):
                return _deep_colour_tiff(path, least_side)
        file.draft(None, (least_side, least_side))
        file.load()
        is_deep = file.mode[0] in "IF"
        found = _range_of(_values(file, box) for box in _bands(file.size, 1)) if is_deep else None

        def band(box: Box) -> Image.Image:
            return Image.fromarray(found.to_bytes(_values(file, box))) if found else file.crop(box)

        picture = _assembled(band, file.size, least_side)
        if (orientation := file.getexif().get(_ORIENTATION, 1)) == 1:
            return Decoded(picture, found)
    picture.getexif()[_ORIENTATION] = orientation
    return Decoded(ImageOps.exif_transpose(picture), found)


def fault_of(path: Path) -> str | None:
    """Why it cannot be read, if so."""
    try:
        open_picture(path, 8)
    except Exception as error:  # A decoder can raise anything at damaged bytes.
        return explain_fault(path, error)
    return None


def explain_fault(path: Path, error: Exception) -> str:
    """Words that follow the file's name."""
    if isinstance(error, Image.DecompressionBombError):
        return f"has more than {MOST_PIXELS:,} pixels: save it smaller"
    if not isinstance(error, UnidentifiedImageError):
        cause = getattr(error, "strerror", None) or str(error)
        return f"cannot be read: {cause}" if " " in cause else "is damaged"
    head = _head(path)
    kind = {b"ftyphe": "HEIF", b"ftypmi": "HEIF", b"ftypav": "AVIF"}.get(head[4:10])
    if kind and kind not in _formats():
        return f"is {kind.replace('HEIF', 'HEIC')}: {install_hint('heic')}"
    return "is damaged" if kind else "is no picture" if head else "is empty"


@lru_cache(maxsize=None)
def _formats() -> tuple[str, ...]:
    Image.init()
    if is_importable("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
        if "AVIF" not in Image.OPEN and hasattr(pillow_heif, "register_avif_opener"):
            pillow_heif.register_avif_opener()  # Before Pillow 11.3 had its own.
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice this, which by default is below a phone's.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2)
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(12)


def _tag(file: Image.Image, number: int) -> tuple[int, ...]:
    """A TIFF's field. Another format, or a TIFF without it, gives 1."""
    return tuple(getattr(file, "tag_v2", {}).get(number, (1,)))


def _values(file: Image.Image, box: Box) -> Array:
    values = np.asarray(file.crop(box))
    is_unsigned = file.format == "TIFF" and _tag(file, _SAMPLE_FORMAT) == (1,)
    return values.view(np.uint32) if values.dtype == np.int32 and is_unsigned else values


def _range_of(bands: Iterator[Array]) -> ValueRange:
    extremes, is_float = [], False
    for values in bands:
        finite, is_float = values[np.isfinite(values)], values.dtype.kind == "f"
        extremes += [float(finite.min()), float(finite.max())] if finite.size else []
    return value_range(min(extremes, default=0), max(extremes, default=0), is_float=is_float)


def _deep_colour_tiff(path: Path, least_side: int) -> Decoded:
    import tifffile

    with _ONE_LARGE_PICTURE, tifffile.TiffFile(path) as file:
        page = file.pages.first
        size, channels = (page.imagewidth, page.imagelength), page.samplesperpixel
        if math.prod(size) > MOST_PIXELS:
            raise Image.DecompressionBombError
        if channels not in (1, 3) and not (channels == 4 and page.extrasamples[:1] in ((1,), (2,))):
            raise OSError(f"it has {channels} channels, so save it as RGB")
        values = page.asarray()
        values = np.moveaxis(values, 0, -1)[..., :3] if page.axes == "SYX" else values
        values = values[..., :3] if values.ndim == 3 else values
        found = _range_of(values[top:bottom] for _, top, _, bottom in _bands(size, 1))
        picture = _assembled(
            lambda box: Image.fromarray(found.to_bytes(values[box[1] : box[3]])), size, least_side
        )
    return Decoded(picture, found)


def _bands(size: tuple[int, int], factor: int) -> Iterator[Box]:
    """Boxes of whole rows that cover a picture, each a multiple of `factor` high but the last."""
    width, height = size
    rows = factor * max(1, _BAND // (width * factor))
    return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))


def _assembled(
    band: Callable[[Box], Image.Image], size: tuple[int, int], least_side: int
) -> Image.Image:
    """The whole picture in RGB, without a second copy of a large one at its full size."""
    if math.prod(size) <= _LARGE:
        return _as_rgb(band((0, 0, *size)))
    factor = max(1, min(size) // max(least_side, 256))
    small = Image.new("RGB", (-(-size[0] // factor), -(-size[1] // factor)))
    for box in _bands(size, factor):
        small.paste(_as_rgb(band(box)).reduce(factor), (0, box[1] // factor))
    return small


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
