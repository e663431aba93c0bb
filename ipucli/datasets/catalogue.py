"""What is known of each data set without looking at its files."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple, Union

from ipucli.models.preparation import (
    BICUBIC,
    IMAGENET_SCALING,
    ChannelScaling,
    Preparation,
    Resizing,
)
from ipucli.models.weights import Shape


class Split(str, Enum):
    TRAIN = "training"
    VALIDATION = "validation"


class Scaling(Enum):
    """How pixels from 0 to 255 become the model's input."""

    UNIT = "divided by 255"
    PER_IMAGE = "each image to mean 0 and deviation 1"
    NONE = "as they are, since they are no pixels but a backbone's features"


AnyScaling = Union[Scaling, ChannelScaling]


class Storage(Enum):
    """Where a format's samples are while a run uses them."""

    MEMORY = auto()
    PICTURE_FILES = auto()
    TFRECORDS = auto()


class Source(NamedTuple):
    """A data format. `module` is its reader in `formats/`, which is imported only to read.

    One that `holds_out` may take its validation images from among the training ones.
    """

    module: str
    storage: Storage
    reads_dataset_path: bool = True
    holds_out: bool = False
    downloads: bool = False

    @property
    def resizes(self) -> bool:
        return self.storage is not Storage.MEMORY


class Dataset(NamedTuple):
    """One choice of `dataset`.

    If it `augments`, training flips its images, and shifts small ones by up to `shift` pixels and
    crops others. `assumed` names the options that nothing has settled, whose figures stand in.
    A pretrained model brings its `resizing`. Images in memory then stay in their `native_shape`.
    """

    name: str
    source: Source
    image_shape: Shape
    classes: int
    train_size: int
    validation_size: int
    scaling: AnyScaling
    augments: bool = False
    shift: int = 2
    class_names: tuple[str, ...] = ()
    validation_split: float | None = None
    split_seed: int = 0
    assumed: tuple[str, ...] = ()
    resizing: Resizing | None = None
    native_shape: Shape | None = None

    def for_published_model(self, preparation: Preparation, side: int | None) -> Dataset:
        side = side or preparation.side
        return self._replace(
            image_shape=(side, side, 3),
            scaling=preparation.scaling,
            # Small images in memory are enlarged whole.
            resizing=preparation.resizing if self.source.resizes else Resizing(BICUBIC, 1.0),
            native_shape=None if self.source.resizes else self.image_shape,
        )

    def class_name(self, label: int) -> str:
        return self.class_names[label] if 0 <= label < len(self.class_names) else str(label)

    def size(self, split: Split) -> int:
        return self.train_size if split is Split.TRAIN else self.validation_size


_IDX = Source("idx", Storage.MEMORY, downloads=True)
_CIFAR_BINARY = Source("cifar", Storage.MEMORY, downloads=True)
_BUNDLED = Source("digits", Storage.MEMORY, reads_dataset_path=False)
_TFRECORDS = Source("imagenet", Storage.TFRECORDS)
_FOLDERS = Source("folders", Storage.PICTURE_FILES, holds_out=True)

_PHOTO, _SMALL = (224, 224, 3), (32, 32, 3)
_FASHION = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_CIFAR10 = "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck"
_MNIST = Dataset("mnist", _IDX, (28, 28, 1), 10, 60_000, 10_000, Scaling.UNIT)
_CIFAR = Dataset("cifar100", _CIFAR_BINARY, _SMALL, 100, 50_000, 10_000, Scaling.PER_IMAGE, True, 4)

DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("imagenet", _TFRECORDS, _PHOTO, 1000, 1_281_167, 50_000, IMAGENET_SCALING, True),
        _CIFAR._replace(name="cifar10", classes=10, class_names=tuple(_CIFAR10.split(","))),
        _CIFAR,
        _MNIST,
        _MNIST._replace(name="fashion-mnist", class_names=tuple(_FASHION.split(","))),
        Dataset("digits", _BUNDLED, (32, 32, 1), 10, 1_437, 360, Scaling.UNIT),
        Dataset("folder", _FOLDERS, _PHOTO, 0, 0, 0, IMAGENET_SCALING),
    )
}
