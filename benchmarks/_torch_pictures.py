"""Feeds PyTorch from JPEG files. Pillow does what torchvision's transforms would have it do."""

from __future__ import annotations

import itertools
import math
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterator, Tuple

import numpy as np
import torch
from _turns import REMARK
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

Batch = Tuple[Tensor, Tensor]
_MEAN, _DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
_LEAST_AREA = 0.35  # As in ipucli.
_TRIAL_SECONDS = 0.75


def random_crop(picture: Image.Image, side: int, resample: Image.Resampling) -> Image.Image:
    area = picture.width * picture.height * random.uniform(_LEAST_AREA, 1)
    ratio = (4 / 3) ** random.uniform(-1, 1)
    wide = min(picture.width, int(math.sqrt(area * ratio)))
    high = min(picture.height, int(math.sqrt(area / ratio)))
    left, top = random.randint(0, picture.width - wide), random.randint(0, picture.height - high)
    square = picture.resize((side, side), resample, (left, top, left + wide, top + high))
    return square.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else square


def middle_crop(picture: Image.Image, side: int, share: float) -> Image.Image:
    """Only the part that is kept is resized."""
    kept = share * min(picture.size)
    left, top = (picture.width - kept) / 2, (picture.height - kept) / 2
    part = left, top, left + kept, top + kept
    return picture.resize((side, side), Image.Resampling.BICUBIC, part)


def normalised(pixels: Tensor) -> Tensor:
    """The shape has the channels first. In memory they stay last."""
    return pixels.float().sub_(255 * _MEAN).div_(255 * _DEVIATION).permute(0, 3, 1, 2)


class Pictures(Dataset):
    """The uint8 pixels and the label of each JPEG, from a folder for each class."""

    def __init__(self, folder: str, crop: Callable[[Image.Image], Image.Image]) -> None:
        self._paths, self._crop = sorted(Path(folder).glob("*/*.jpg")), crop
        self.classes = sorted({path.parent.name for path in self._paths})

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path = self._paths[index]
        with Image.open(path) as picture:
            pixels = np.array(self._crop(picture))
        return torch.from_numpy(pixels), self.classes.index(path.parent.name)


def fastest_batches(
    pictures: Pictures, size: int, step: Callable[[Tensor, Tensor], object]
) -> Iterator[Batch]:
    """Batches without end, decoded in the way that lets `step` run most often.

    Workers decode during a step, but on few cores they take one from the step's own threads.
    """
    threads = torch.get_num_threads()
    ways = {
        "in threads, between steps": _from_threads(pictures, size, threads),
        "in DataLoader workers": _from_workers(pictures, size, max(1, threads // 2)),
    }
    for batches in ways.values():  # The first steps compile, and start the workers.
        step(*next(batches))
    seconds = dict.fromkeys(ways, math.inf)
    for name in [*ways] * 2:
        seconds[name] = min(seconds[name], _seconds_per_step(ways[name], step))
    fastest = min(ways, key=seconds.__getitem__)
    print(f"{REMARK}decodes {fastest}", file=sys.stderr)
    return ways[fastest]


def _seconds_per_step(batches: Iterator[Batch], step: Callable[[Tensor, Tensor], object]) -> float:
    steps, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < _TRIAL_SECONDS:
        step(*next(batches))
        steps += 1
    return seconds / steps


def _rows(pictures: Pictures, size: int) -> Iterator[list[int]]:
    """One pass runs into the next, so that workers never start again in these short epochs."""
    passes = (random.sample(range(len(pictures)), len(pictures)) for _ in itertools.count())
    order = itertools.chain.from_iterable(passes)
    while True:
        yield [*itertools.islice(order, size)]


def _from_threads(pictures: Pictures, size: int, threads: int) -> Iterator[Batch]:
    with ThreadPoolExecutor(threads) as pool:
        for row in _rows(pictures, size):
            pixels, labels = zip(*pool.map(pictures.__getitem__, row))
            yield torch.stack(pixels), torch.tensor(labels)


def _from_workers(pictures: Pictures, size: int, workers: int) -> Iterator[Batch]:
    return iter(DataLoader(pictures, batch_sampler=_rows(pictures, size), num_workers=workers))
