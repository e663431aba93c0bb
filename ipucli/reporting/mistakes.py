"""Where a model goes wrong: each class's scores, the pairs that it confuses, and its confidence."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ipucli.reporting.predictions import Predictions

_Z_95 = 1.959964
_BINS = 10


class ClassQuality(NamedTuple):
    """As scikit-learn defines them. A share of nothing is 0."""

    label: int
    images: int
    precision: float
    recall: float
    f1: float


class ConfusedPair(NamedTuple):
    """So many `images` of the class `label`, which are this `share` of them, got `predicted`."""

    label: int
    predicted: int
    images: int
    share: float


class ClassBreakdown(NamedTuple):
    """Each class's quality, the worst first, and the confusion matrix, the largest cell first."""

    qualities: list[ClassQuality]
    cells: list[ConfusedPair]

    @property
    def confused_pairs(self) -> list[ConfusedPair]:
        return [cell for cell in self.cells if cell.label != cell.predicted]

    @property
    def rivals(self) -> dict[int, int]:
        """For a class, the wrong one that its images get most often."""
        return {pair.label: pair.predicted for pair in reversed(self.confused_pairs)}


class ConfidenceBin(NamedTuple):
    """The images whose confidence is above `low` and at most `high`, and their means."""

    low: float
    high: float
    images: int
    confidence: float
    accuracy: float


def accuracy_interval(predictions: Predictions) -> tuple[float, float]:
    """Wilson's 95% interval, which stays sound near 100% and for few images."""
    share, size = predictions.accuracy, len(predictions.label)
    pull = _Z_95**2 / size
    margin = _Z_95 * math.sqrt(share * (1 - share) / size + pull / (4 * size))
    low, high = ((share + pull / 2 + sign * margin) / (1 + pull) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


def class_breakdown(predictions: Predictions) -> ClassBreakdown:
    return ClassBreakdown(_class_qualities(predictions), _confusions(predictions))


def _class_qualities(predictions: Predictions) -> list[ClassQuality]:
    """Of each class that occurs or is predicted, the lowest F1 first."""
    label, predicted = predictions.label, predictions.predicted
    images, named, right = (
        Counter(x.tolist()) for x in (label, predicted, label[label == predicted])
    )
    found = (
        ClassQuality(
            n, images[n], right[n] / (named[n] or 1), right[n] / (images[n] or 1),
            2 * right[n] / (images[n] + named[n]),
        )
        for n in sorted({*images, *named} - {-1})
    )  # fmt: skip
    return sorted(found, key=lambda each: (not each.images, each.f1))


def _confusions(predictions: Predictions) -> list[ConfusedPair]:
    """Each cell of the confusion matrix that is not 0, with its diagonal, the largest first."""
    images = Counter(predictions.label.tolist())
    pairs = Counter(zip(predictions.label.tolist(), predictions.predicted.tolist()))
    cells = (
        ConfusedPair(*pair, n, n / images[pair[0]]) for pair, n in pairs.items() if pair[1] >= 0
    )
    return sorted(cells, key=lambda cell: (-cell.images, -cell.share, cell.label, cell.predicted))


def calibration(predictions: Predictions) -> list[ConfidenceBin]:
    """The bins that have images."""
    confidence, is_right = predictions.confidence, predictions.label == predictions.predicted
    numbers = np.clip(np.ceil(confidence * _BINS).astype(int) - 1, 0, _BINS - 1)
    return [
        ConfidenceBin(
            n / _BINS, (n + 1) / _BINS, int(inside.sum()), float(confidence[inside].mean()),
            float(is_right[inside].mean()),
        )
        for n in range(_BINS)
        if (inside := numbers == n).any()
    ]  # fmt: skip


def calibration_error(bins: list[ConfidenceBin]) -> float:
    """How far accuracy is from confidence, on average over the images."""
    gaps = sum(each.images * abs(each.accuracy - each.confidence) for each in bins)
    return gaps / sum(each.images for each in bins)
