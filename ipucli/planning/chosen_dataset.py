"""The data set as a config describes it, with stand-ins for the sizes that nothing gives."""

from __future__ import annotations

from typing import Callable

from ipucli.config.catalogue import CATALOGUE
from ipucli.config.options import Config
from ipucli.datasets.catalogue import Dataset, LayoutChoices
from ipucli.models.preparation import PixelRange

_ASSUMED_CLASSES, _ASSUMED_UPDATES = 10, 100


def chosen_dataset(config: Config, batch_size: Callable[[], int]) -> Dataset:
    """The batch is asked for only if it is needed, since it may have an error."""
    published = CATALOGUE.datasets[config.dataset]
    names = config.class_names or published.class_names
    figures = {
        "num-classes": config.num_classes or len(names) or published.classes,
        "train-size": config.train_size or published.train_size,
        "validation-size": config.validation_size or published.validation_size,
    }
    needed = {"num-classes": True, "train-size": config.training}
    missing = (name for name, figure in figures.items() if not figure)
    side = config.image_size if published.source.resizes else None
    given = config.pixel_range or ()
    ends = PixelRange(*given) if len(given) == 2 else None
    return published._replace(
        preparation=published.preparation.with_side(side)._replace(pixel_range=ends),
        classes=figures["num-classes"] or _ASSUMED_CLASSES,
        train_size=figures["train-size"] or _ASSUMED_UPDATES * max(1, batch_size()),
        validation_size=figures["validation-size"] or _ASSUMED_UPDATES,
        augments=published.augments if config.augment is None else config.augment,
        shift=published.shift if config.reflected_shift is None else config.reflected_shift,
        class_names=_one_for_each_class(names, figures["num-classes"]),
        validation_split=config.validation_split,
        split_seed=config.split_seed,
        layout=LayoutChoices(
            config.label_column,
            config.group_column,
            config.group_pattern,
            config.class_depth,
            config.keep_masks,
            config.multi_label,
        ),
        task=config.task,
        alternates_flips=config.alternate_flips,
        assumed=tuple(name for name in missing if needed.get(name, config.validation)),
    )


def _one_for_each_class(names: tuple[str, ...], classes: int) -> tuple[str, ...]:
    """A model may have more outputs than the data has classes. Those go by their numbers."""
    return (*names, *map(str, range(len(names), classes))) if 0 < len(names) <= classes else ()
