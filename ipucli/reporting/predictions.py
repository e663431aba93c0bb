"""What a model made of each validation image."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, Iterator, Mapping, NamedTuple, Sequence

from ipucli.core.arrays import Array
from ipucli.core.errors import UsageError
from ipucli.core.text import csv_row
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.samples import Samples
from ipucli.storage.atomic import write_output


class PredictionRow(NamedTuple):
    """The columns of `--predictions`, in which `position` is called index."""

    position: int
    label: int
    predicted: int
    confidence: str
    file: str
    label_name: str
    predicted_name: str


class Predictions(NamedTuple):
    """One element for each real image, in the data set's order.

    `rank` counts the classes that the model puts ahead of the right one. `position` is the image's
    number in the data set.
    """

    label: Array
    predicted: Array
    confidence: Array
    loss: Array
    rank: Array
    position: Array

    @classmethod
    def of(cls, columns: Mapping[str, Array], position: Array) -> Predictions:
        """From the task's columns, for the images at these positions."""
        found = cls(
            **{name: columns[name][position] for name in cls._fields[:-1]}, position=position
        )
        return found._replace(label=found.label.astype(int), predicted=found.predicted.astype(int))

    @property
    def accuracy(self) -> float:
        return float((self.predicted == self.label).mean())

    @property
    def mean_loss(self) -> float:
        return float(self.loss.mean(dtype="float64"))

    @property
    def top5_accuracy(self) -> float:
        return float((self.rank < 5).mean())

    def rows(self, dataset: Dataset, samples: Samples) -> Iterator[PredictionRow]:
        for row in zip(self.position, self.label, self.predicted, self.confidence):
            index, label, predicted = map(int, row[:3])
            names = samples.name(index), dataset.class_name(label), dataset.class_name(predicted)
            yield PredictionRow(index, label, predicted, f"{row[3]:.7f}", *names)


def as_csv(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """A name that is not UTF-8 keeps its bytes, so that the file can be found."""
    return (csv_row(row).encode(errors="surrogateescape") for row in (heading, *rows))


def write_predictions(path: Path, rows: Iterable[PredictionRow]) -> None:
    write_output(path, as_csv(["index", *PredictionRow._fields[1:]], rows))


def check_csv_place(path: Path) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"predictions: there is no folder {path.parent}", "make it first")
    if path.is_dir() or path.suffix in (".h5", ".yml", ".yaml", ".jsonl"):
        message = f"predictions: {path} is no place for a CSV, which would replace it"
        raise UsageError(message, "name a file that ends in .csv")
