"""`predict`: names the class of each picture file."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence, TypedDict

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets import cropping, pictures
from ipucli.datasets.catalogue import Dataset, Storage
from ipucli.engine.compat import tf
from ipucli.engine.data import records
from ipucli.engine.nn.classifier import Classifier
from ipucli.engine.prepare import TrainedModel
from ipucli.engine.protocols import Tensor

# Enough that shrinking a photograph to this first does not show in the result.
_AMPLE_SIDE = 2048
_LUMA = (0.299, 0.587, 0.114)


class LikelyClass(TypedDict):
    label: int
    name: str
    confidence: float


class PredictionRecord(TypedDict):
    image: str
    classes: list[LikelyClass]
    problem: str | None


def predict(model: TrainedModel, paths: Sequence[Path], top: int) -> Iterator[PredictionRecord]:
    dataset, names = model.plan.dataset, model.plan.dataset.class_names
    classifier = Classifier(model.plan, model.weights)
    classify = tf.function(classifier.probabilities, autograph=False)
    for path in paths:
        if fault := pictures.fault_of(path):
            yield {"image": str(path), "classes": [], "problem": f"{path} {fault}"}
            continue
        found = classify(tf.cast(_pixels(path, dataset), tf.float32)[None]).numpy()[0]
        classes = [
            LikelyClass(label=n, name=names[n] if names else str(n), confidence=float(found[n]))
            for n in np.argsort(-found, kind="stable")[:top].tolist()
        ]
        yield {"image": str(path), "classes": classes, "problem": None}


def _pixels(path: Path, dataset: Dataset) -> Tensor | Array:
    """Prepare a picture as the data set's own validation images are prepared."""
    side, _, channels = dataset.image_shape
    if dataset.source.storage is Storage.RECORDS and not dataset.resizing:
        return records.middle(
            tf.constant(np.asarray(pictures.open_picture(path, _AMPLE_SIDE))), side
        )
    square = cropping.square(path, side, resizing=dataset.resizing)
    return square if channels == 3 else (square @ _LUMA)[..., None]
