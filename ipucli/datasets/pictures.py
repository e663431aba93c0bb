"""One picture file, whatever its name says, as upright RGB pixels and as a model's input."""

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
from ipucli.models.preparation import TF1_BILINEAR, Preparation

# Left, top, right and bottom, in the picture's own pixels.
Box = Tuple[int, int, int, int]
Part = Tuple[float, float, float, float]
MOST_PIXELS, BACKGROUND = 300_000_000, "white"
# Pillow hands some other formats, such as EPS, to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
# A picture with more pixels is shrunk a band at a time, and only one is in memory at once.
_LARGE, _BAND = 30_000_000, 2_000_000
_ONE_LARGE_PICTURE = threading.Lock()
_LEAST_RANDOM_AREA = 0.35
_ORIENTATION, _BITS_PER_SAMPLE, _SAMPLE_FORMAT = 0x0112, 258, 339
# Cameras and microscopes store 12 bits in 16.
_WHOLE_WHITES = (2**8 - 1, 2**12 - 1, 2**16 - 1, 2**32 - 1)
_FLOAT_WHITES = (1, *_WHOLE_WHITES)
# Resampling leaves floats a little outside their range.
_OVERSHOOT = 0.1
# A range is taken only if the brightest value reaches this share of it.
_DIMMEST = 1 / 16


warnings.filterwarnings("ignore", module=r"PIL\.")  # Of odd metadata, in the middle of a run.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class ValueRange(NamedTuple):
    """The values that become 0 and 255. If `is_stretched`, they are the picture's own extremes."""

    black: float
    white: float
    is_stretched: bool = False

    def __str__(self) -> str:
        return "darkest to brightest" if self.is_stretched else f"0 to {self.white:,.0f}"

    def to_bytes(self, values: Array) -> Array:
        scaled = np.nan_to_num((values.astype(np.float64) - self.black) * 255)
        # Whole numbers round down, so that 257 n + anything smaller gives n.
        rounding = np.rint if values.dtype.kind == "f" else np.floor
        result: Array = rounding(scaled / (self.white - self.black)).clip(0, 255).astype(np.uint8)
        return result


class Decoded(NamedTuple):
    """`range` is None for a file of 8 bits."""

    picture: Image.Image
    range: ValueRange | None = None


def open_picture(path: Path, least_side: int | None) -> Image.Image:
    return decode_picture(path, least_side).picture


def decode_picture(path: Path, least_side: int | None) -> Decoded:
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
        file.draft(None, (least_side, least_side) if least_side else None)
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


def _deep_colour_tiff(path: Path, least_side: int | None) -> Decoded:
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
    band: Callable[[Box], Image.Image], size: tuple[int, int], least_side: int | None
) -> Image.Image:
    """The whole picture in RGB, without a second copy of a large one at its full size."""
    if math.prod(size) <= _LARGE or not least_side:
        return _as_rgb(band((0, 0, *size)))
    factor = max(1, min(size) // max(least_side, 256))
    small = Image.new("RGB", (-(-size[0] // factor), -(-size[1] // factor)))
    for box in _bands(size, factor):
        small.paste(_as_rgb(band(box)).reduce(factor), (0, box[1] // factor))
    return small


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        white = Image.new("RGBA", picture.size, BACKGROUND)
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def value_range(lowest: float, highest: float, *, is_float: bool) -> ValueRange:
    """A file does not say what range it uses, so take the smallest usual one that fits."""
    slack = _OVERSHOOT * is_float
    for white in _FLOAT_WHITES if is_float else _WHOLE_WHITES:
        if -slack * white <= lowest and _DIMMEST * white <= highest <= (1 + slack) * white:
            return ValueRange(0, white)
    return ValueRange(lowest, highest if highest > lowest else lowest + 1, is_stretched=True)


def prepare(path: Path, how: Preparation, augmentation: int | None = None) -> Array:
    """The model's input, as bytes. `augmentation` seeds a random part, perhaps mirrored."""
    picture = open_picture(path, _draft_side(how))
    if augmentation is None:
        return fit(picture, how)
    *draws, flip = np.random.default_rng(augmentation).random(5)
    pixels = np.asarray(_resized(picture, how, _random_part(*picture.size, *draws)))
    return pixels[:, ::-1] if flip < 0.5 else pixels


def fit(picture: Image.Image, how: Preparation) -> Array:
    """Bring a picture to the input's shape, as (height, width, channel)."""
    for each in filter(None, [_native(how), how]):
        picture = picture.convert(_mode(each))
        picture = _resized(picture, each, _middle_part(*picture.size, each))
    return np.atleast_3d(np.asarray(picture))


def describe_preparation(how: Preparation) -> dict[str, object]:
    """What `prepare` does to an upright picture, for other programs. See docs/using.md."""

    def resizing(each: Preparation) -> dict[str, object]:
        return {"mode": _mode(each), "side": each.side, **each.resizing._asdict()}

    deep = {"whites": _WHOLE_WHITES, "least_share": _DIMMEST, "float_overshoot": _OVERSHOOT}
    first = (native := _native(how)) and resizing(native)
    opening = {"draft_side": _draft_side(how), "deep": deep, "background": BACKGROUND}
    return {**opening, "first": first, **resizing(how)}


def _draft_side(how: Preparation) -> int | None:
    return 2 * how.side if how.drafts else None


def _native(how: Preparation) -> Preparation | None:
    return Preparation(how.native_shape, how.scaling) if how.native_shape else None


def _mode(how: Preparation) -> str:
    return "RGB" if how.shape[-1] == 3 else "L"


def _resized(picture: Image.Image, how: Preparation, part: Part) -> Image.Image:
    size, (left, top, right, bottom) = (how.side, how.side), part
    if how.resizing.filter != TF1_BILINEAR:
        return picture.resize(size, Image.Resampling[how.resizing.filter], part)
    # TensorFlow 1 samples at each pixel's corner, and Pillow's transform at its centre.
    x, y = ((1 - length / how.side) / 2 for length in (right - left, bottom - top))
    part = (left + x, top + y, right + x, bottom + y)
    return picture.transform(size, Image.Transform.EXTENT, part, Image.Resampling.BILINEAR)


def _middle_part(width: int, height: int, how: Preparation) -> Part:
    (kind, share, rounding), side, least = how.resizing, how.side, min(width, height)
    if share is None:
        return 0, 0, width, height
    if not rounding:
        return _placed(width, height, share * least, share * least, 0.5, 0.5)
    short, edges = int(side / share + 1e-9), []
    for length in (width, height):
        resized = short * length // least
        if kind == TF1_BILINEAR:  # The application works this out in fp32.
            resized = int(np.float32(length) * (np.float32(short) / np.float32(least)))
        margin = round((resized - side) / 2) if rounding == "even" else (resized - side) // 2
        edges.append((margin * length / resized, (margin + side) * length / resized))
    (left, right), (top, bottom) = edges
    return left, top, right, bottom


def _random_part(width: int, height: int, area: float, stretch: float, *place: float) -> Part:
    pixels = width * height * (_LEAST_RANDOM_AREA + (1 - _LEAST_RANDOM_AREA) * area)
    ratio = (4 / 3) ** (2 * stretch - 1)
    wide, high = min(width, math.sqrt(pixels * ratio)), min(height, math.sqrt(pixels / ratio))
    return _placed(width, height, wide, high, *place)


def _placed(width: int, height: int, wide: float, high: float, left: float, top: float) -> Part:
    x, y = left * (width - wide), top * (height - high)
    return x, y, min(x + wide, width), min(y + high, height)
