"""What is known of each data set without looking at its files."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from ipucli.models.operations import Shape


class Split(str, Enum):
    TRAIN = "training"
    VALIDATION = "validation"


class Scaling(Enum):
    """How pixels from 0 to 255 become the model's input."""

    UNIT = "divided by 255"
    PER_IMAGE = "each image to mean 0 and deviation 1"
    IMAGENET = "by ImageNet's channel means and deviations"


class Dataset(NamedTuple):
    """`layout` names the file format. Training flips and shifts images by up to `shift` pixels."""

    name: str
    layout: str
    image_shape: Shape
    classes: int
    train_size: int
    validation_size: int
    scaling: Scaling
    shift: int = 0

    def size(self, split: Split) -> int:
        return self.train_size if split is Split.TRAIN else self.validation_size


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("imagenet", "tfrecord", (224, 224, 3), 1000, 1_281_167, 50_000, Scaling.IMAGENET),
        Dataset("cifar10", "cifar", (32, 32, 3), 10, 50_000, 10_000, Scaling.PER_IMAGE, shift=4),
        Dataset("mnist", "idx", (28, 28, 1), 10, 60_000, 10_000, Scaling.UNIT),
        Dataset("fashion-mnist", "idx", (28, 28, 1), 10, 60_000, 10_000, Scaling.UNIT),
        Dataset("digits", "digits", (32, 32, 1), 10, 1_437, 360, Scaling.UNIT),
    )
}
