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
    """`layout` names the file format.

    If it `augments`, training flips its images, and shifts small ones by up to `shift` pixels and
    crops others. `assumed` names the options that nothing has settled, whose figures stand in.
    """

    name: str
    layout: str
    image_shape: Shape
    classes: int
    train_size: int
    validation_size: int
    scaling: Scaling
    augments: bool = False
    shift: int = 2
    class_names: tuple[str, ...] = ()
    validation_split: float | None = None
    split_seed: int = 0
    assumed: tuple[str, ...] = ()

    def size(self, split: Split) -> int:
        return self.train_size if split is Split.TRAIN else self.validation_size


_PHOTO, _SMALL = (224, 224, 3), (32, 32, 3)
_FASHION = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_CIFAR10 = "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck"
_MNIST = Dataset("mnist", "idx", (28, 28, 1), 10, 60_000, 10_000, Scaling.UNIT)
_CIFAR = Dataset("cifar100", "cifar", _SMALL, 100, 50_000, 10_000, Scaling.PER_IMAGE, True, 4)

DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("imagenet", "tfrecord", _PHOTO, 1000, 1_281_167, 50_000, Scaling.IMAGENET, True),
        _CIFAR._replace(name="cifar10", classes=10, class_names=tuple(_CIFAR10.split(","))),
        _CIFAR,
        _MNIST,
        _MNIST._replace(name="fashion-mnist", class_names=tuple(_FASHION.split(","))),
        Dataset("digits", "digits", (32, 32, 1), 10, 1_437, 360, Scaling.UNIT),
        Dataset("folder", "folder", _PHOTO, 0, 0, 0, Scaling.IMAGENET),
    )
}
