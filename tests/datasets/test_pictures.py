"""Pictures of any depth and size."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from ipucli.datasets import pictures
from ipucli.datasets.catalogue import DATASETS, Split
from ipucli.datasets.own_pictures.table import OwnPictures
from ipucli.storage.cache import silently
from tests.datasets.formats import square

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], -1)


@pytest.mark.parametrize("plain", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("float32", 0, 1),
        ("float32", 0, 255),
        ("float32", -3, 5),
        ("float64", 0, 1),
        ("uint16", 0, 255),
        ("uint16", 0, 4095),
        ("uint16", 0, 65535),
        ("int16", -1000, 3000),
        ("uint32", 0, 2**32 - 1),
    ],
)
def test_any_depth_gives_the_pixels_of_eight_bits(plain, dtype, black, white):
    values = (black + plain / 255 * (white - black)).astype(dtype)
    tifffile.imwrite("a.tif", values, photometric="rgb" if plain.ndim == 3 else None)
    expected = np.asarray(Image.fromarray(plain).convert("RGB"), int)
    np.testing.assert_allclose(square(Path("a.tif"), 16), expected, atol=1)


def test_pictures_that_are_scaled_apart_are_warned_of():
    for name, white in (("a", 4095), ("b", 65535)):
        Path("data", name).mkdir(parents=True)
        tifffile.imwrite(f"data/{name}/1.tif", (GREY / 255 * white).astype("uint16"))
    (own := OwnPictures(DATASETS["folder"], Path("data"), silently)).rows(Split.TRAIN)
    (remark,) = own.remarks
    assert (remark.rule, remark.severity) == ("deep-pictures", "warning")


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_large_picture_comes_back_small(monkeypatch, kind):
    monkeypatch.setattr(pictures, "_LARGE", 10**6)
    monkeypatch.setattr(pictures, "_BAND", 10**5)
    Image.fromarray(COLOUR).resize((1100, 1100), Image.Resampling.NEAREST).save("a", kind)
    assert max(pictures.open_picture(Path("a"), 32).size) < 300
    assert np.abs(square(Path("a"), 16) - COLOUR.astype(int)).mean() < 2


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_phone_formats_are_read_or_their_extra_is_named(monkeypatch, kind):
    assert kind in pictures._formats()
    Image.fromarray(COLOUR).resize((64, 64)).save("a.jpg", kind, quality=95)
    assert np.abs(square(Path("a.jpg"), 16) - COLOUR.astype(int)).mean() < 5
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(pictures, "_formats", lambda: ("JPEG",))
    assert "'.[heic]'" in pictures.fault_of(Path("a.jpg"))
