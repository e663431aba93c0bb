"""A linear classifier by ridge regression, which also gives each picture's out-of-fold scores.

With the hat matrix H, leaving out the pictures B turns their residuals r into (I - H_BB)^-1 r.
So one decomposition serves every fold at every penalty.
"""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from ipucli.core.arrays import Array
from ipucli.estimation.folds import Fold, Folds
from ipucli.estimation.neighbours import pieces

# For each feature, once all have a variance of about 1.
PENALTIES = tuple(10 ** (n / 2) for n in range(-4, 5))
USUAL_PENALTY, _USUAL_SHARPNESS = 0.3, 8.0
_PICTURES_TO_CHOOSE_BY, _FOLDS_TO_CHOOSE_BY = 2000, 10
TOP = 5


class OutOfFold(NamedTuple):
    """For each picture that is judged, its likeliest `classes` and their `probabilities`.

    `own` is the probability of its label.
    """

    classes: Array
    probabilities: Array
    own: Array

    def probability_of(self, labels: Array, own_labels: Array) -> Array:
        """Of other labels than `own_labels`. One that is not among the likeliest gets the least."""
        listed = (self.probabilities * (self.classes == labels[:, None])).sum(1)
        rest = np.minimum(self.probabilities[:, -1], np.abs(1 - self.probabilities.sum(1)))
        return np.where(labels == own_labels, self.own, np.where(listed > 0, listed, rest))


class Classifier(NamedTuple):
    """`features @ kernel + bias` are logits whose probabilities are calibrated.

    `accuracy_one_by_one` is what it would seem to have if each picture were left out alone.
    """

    kernel: Array
    bias: Array
    out_of_fold: OutOfFold
    accuracy_one_by_one: float


def fit_classifier(features: Array, labels: Array, classes: int, folds: Folds) -> Classifier:
    ridge, judged = Ridge(features, labels, classes), np.flatnonzero(folds.judged)
    penalty, sharpness = USUAL_PENALTY, _USUAL_SHARPNESS
    if len(judged):
        penalty, sharpness = choose_penalty(ridge, folds, _calibrated)
    top, size = min(TOP, classes), len(labels)
    found = OutOfFold(
        np.zeros((size, top), np.int32), np.zeros((size, top), "f"), np.zeros(size, "f")
    )
    for rows, scores in ridge.out_of_fold(penalty, folds.alone, folds.shared):
        chances, own = (
            np.exp(log_softmax(sharpness * scores)),
            (np.arange(len(rows)), labels[rows]),
        )
        best = np.argpartition(-scores, top - 1)[:, :top]
        best = np.take_along_axis(best, np.take_along_axis(-scores, best, 1).argsort(), 1)
        found.classes[rows], found.own[rows] = best, chances[own]
        found.probabilities[rows] = np.take_along_axis(chances, best, 1)
    kernel, bias = ridge.weights(penalty)
    alone = ridge.out_of_fold(penalty, judged, ())
    right = sum(int((scores.argmax(1) == labels[rows]).sum()) for rows, scores in alone)
    one_by_one = right / max(1, len(judged))
    return Classifier(sharpness * kernel, sharpness * bias, found, one_by_one)


def choose_penalty(
    ridge: Ridge, folds: Folds, calibrated: Callable[[Array, Array], tuple[float, float]]
) -> tuple[float, float]:
    """The penalty whose calibrated probabilities have the least loss, and the factor for that."""
    step = -(-int(folds.judged.sum()) // _PICTURES_TO_CHOOSE_BY)
    shared = folds.shared[:: max(1, min(step, len(folds.shared) // _FOLDS_TO_CHOOSE_BY))]
    tried = []
    for penalty in PENALTIES:
        parts = [*ridge.out_of_fold(penalty, folds.alone[::step], shared)]
        rows, scores = (np.concatenate(each) for each in zip(*parts))
        kept = np.flatnonzero(folds.judged[rows])
        kept = kept[:: -(-len(kept) // (2 * _PICTURES_TO_CHOOSE_BY))]
        loss, sharpness = calibrated(scores[kept], ridge.labels[rows[kept]])
        tried.append((loss, penalty, sharpness))
    return min(tried)[1:]


def _calibrated(scores: Array, labels: Array) -> tuple[float, float]:
    """The least mean loss of softmax(factor x scores), and that factor.

    As in Platt's scaling, each label is doubted by one part in n + 2. Otherwise a few pictures
    that are all right would make every later answer certain.
    """
    doubt, own = 1 / (len(labels) + 2), scores[np.arange(len(labels)), labels]
    wanted = (1 - doubt) * own + doubt * (scores.sum(1) - own) / (scores.shape[1] - 1)
    low, high = 1e-2, 1e5
    for _ in range(14):  # The loss is convex, so its slope changes sign once.
        factor = (low * high) ** 0.5
        logs = log_softmax(factor * scores)
        is_too_sharp = (np.exp(logs) * scores).sum(1).mean() > wanted.mean()
        low, high = (low, factor) if is_too_sharp else (factor, high)
    return float((factor * (own - wanted) - logs[np.arange(len(labels)), labels]).mean()), factor


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


class Ridge:
    """`labels` are classes, or rows of 0 and 1.

    Pictures are held as `points` along the features' principal axes, and a last axis of ones.
    """

    def __init__(self, features: Array, labels: Array, classes: int) -> None:
        self.labels, self._classes, (size, self._width) = labels, classes, features.shape
        self._mean, covariance = (
            features.mean(0, dtype="d").astype("f"),
            np.zeros((self._width,) * 2),
        )
        for rows in pieces(size):
            centred = features[rows] - self._mean
            covariance += centred.T @ centred
        # A feature that hardly varies in these pictures may vary in the next.
        variances = covariance.diagonal() / size
        scales = (variances + 0.01 * variances.mean() + 1e-30) ** -0.5
        spreads, axes = np.linalg.eigh(covariance * np.outer(scales, scales))
        rank = min(size, self._width)
        self._axes = (scales[:, None] * axes[:, -rank:]).astype("f")
        self._spreads = np.append(np.maximum(spreads[-rank:], 0), size)
        self._points = np.ones((size, rank + 1), "f")
        for rows in pieces(size):
            self._points[rows, :-1] = (features[rows] - self._mean) @ self._axes
        self._sums = self._class_sums(np.arange(size))

    def weights(self, penalty: float) -> tuple[Array, Array]:
        solved = self._sums / self._diagonal(penalty)[:, None]
        kernel = self._axes @ solved[:-1]
        return kernel.astype("f"), (solved[-1] - self._mean @ kernel).astype("f")

    def out_of_fold(
        self, penalty: float, alone: Array, shared: Sequence[Fold]
    ) -> Iterator[tuple[Array, Array]]:
        """Some pictures at a time, with their scores for each class."""
        diagonal = self._diagonal(penalty)
        inverse, solved = (1 / diagonal).astype("f"), (self._sums / diagonal[:, None]).astype("f")
        for rows in (alone[piece] for piece in pieces(len(alone))):
            points = self._points[rows]
            leverage, scores = np.square(points) @ inverse, points @ solved
            scores -= leverage[:, None] * self._targets(rows)
            yield rows, scores / (1 - leverage)[:, None]
        for scored, left_out in shared:
            points, count = self._points[left_out], len(scored)
            if len(left_out) > len(diagonal):  # It is quicker to solve again without them.
                without = np.diag(diagonal) - points.T @ points
                weights = np.linalg.solve(without, self._sums - self._class_sums(left_out)).astype(
                    "f"
                )
                yield from ((scored[x], points[:count][x] @ weights) for x in pieces(count))
                continue
            rest = np.eye(len(points)) - (points * inverse) @ points.T
            mixture = np.linalg.solve(rest, np.eye(len(points), count)).T.astype("f")
            scores = (mixture @ points) @ solved
            yield (
                scored,
                scores + (np.eye(count, len(points), 0, "f") - mixture) @ self._targets(left_out),
            )

    def _diagonal(self, penalty: float) -> Array:
        """The bias has no penalty."""
        return np.append(self._spreads[:-1] + penalty * self._width, self._spreads[-1])

    def _class_sums(self, rows: Array) -> Array:
        sums = np.zeros((self._points.shape[1], self._classes))
        for own in (rows[piece] for piece in pieces(len(rows))):
            sums += self._points[own].T @ self._targets(own)
        return sums

    def _targets(self, rows: Array) -> Array:
        labels = self.labels[rows]
        marks = labels if labels.ndim > 1 else labels[:, None] == np.arange(self._classes)
        return np.asarray(marks, "f")
