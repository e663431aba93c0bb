"""What a model made of each validation image."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ipucli.core.arrays import Array
from ipucli.core.errors import UsageError
from ipucli.storage.atomic import write_output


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

    @property
    def accuracy(self) -> float:
        return float((self.predicted == self.label).mean())

    @property
    def mean_loss(self) -> float:
        return float(self.loss.mean(dtype="float64"))

    @property
    def top5_accuracy(self) -> float:
        return float((self.rank < 5).mean())

    def write_csv(self, path: Path) -> None:
        rows = zip(self.position, self.label, self.predicted, self.confidence)
        lines = (f"{i},{label},{predicted},{sure:.7f}\n" for i, label, predicted, sure in rows)
        write_output(path, ("index,label,predicted,confidence\n" + "".join(lines)).encode())


def check_csv_place(path: Path) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"predictions: there is no folder {path.parent}", "make it first")
    if path.is_dir() or path.suffix in (".h5", ".yml", ".yaml", ".jsonl"):
        message = f"predictions: {path} is no place for a CSV, which would replace it"
        raise UsageError(message, "name a file that ends in .csv")
