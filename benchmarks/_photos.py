"""Writes JPEGs that cost as much to decode as the photographs in a data set do."""

from __future__ import annotations

from pathlib import Path
from random import Random

from PIL import Image

CLASSES = 4
_WIDTH, _HEIGHT = 500, 333


def write_photos(folder: str, count: int) -> None:
    """A folder for each class, with parts of one of the photographs that scikit-image ships."""
    from skimage import data

    originals = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    random = Random(0)
    for number in range(count):
        original = Image.fromarray(originals[number % CLASSES])
        # Nearly all of it, since enlarging a small part would smooth the detail away.
        scale = random.uniform(0.9, 0.99) * min(original.width / _WIDTH, original.height / _HEIGHT)
        wide, high = scale * _WIDTH, scale * _HEIGHT
        left, top = (
            random.uniform(0, original.width - wide),
            random.uniform(0, original.height - high),
        )
        part = left, top, left + wide, top + high
        photo = original.resize((_WIDTH, _HEIGHT), Image.Resampling.LANCZOS, part)
        path = Path(folder, f"class{number % CLASSES}", f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.save(path, quality=96, subsampling=0)  # As most of ImageNet's are saved.
