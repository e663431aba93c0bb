"""A trained model as a function of raw pixels, and `predict`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets import pictures
from ipucli.datasets.catalogue import Dataset, Storage
from ipucli.engine import decoding, preprocessing
from ipucli.engine.keras_model import assign, build_model, named_weights
from ipucli.engine.stack import Tensor, tf
from ipucli.planning.plan import Plan

_LUMA = (0.299, 0.587, 0.114)


def classifier(plan: Plan, weights: Mapping[str, Array]) -> tuple[Any, Callable[[Tensor], Tensor]]:
    """The Keras model, and a function from images of 0 to 255 to probabilities."""
    config, model = plan.config, build_model(plan, None, "float32")
    assign(named_weights(model), weights)

    def classify(images: Tensor) -> Tensor:
        inputs = tf.cast(images, tf.uint8 if config.eight_bit_transfer else tf.float32)
        if not config.accelerator_side_preprocess:
            inputs = preprocessing.normalise(inputs, plan.dataset.scaling)
        return model(inputs, training=False)

    return model, classify


def predict(
    plan: Plan, weights: Mapping[str, Array], paths: Sequence[Path], top: int
) -> Iterator[dict[str, Any]]:
    classify, names = (
        tf.function(classifier(plan, weights)[1], autograph=False),
        plan.dataset.class_names,
    )
    for path in paths:
        if fault := pictures.fault_of(path):
            yield {"image": str(path), "classes": [], "problem": f"{path} {fault}"}
            continue
        found = classify(tf.cast(_pixels(path, plan.dataset), tf.float32)[None]).numpy()[0]
        classes = [
            {"label": n, "name": names[n] if names else str(n), "confidence": float(found[n])}
            for n in np.argsort(-found, kind="stable")[:top].tolist()
        ]
        yield {"image": str(path), "classes": classes, "problem": None}


def _pixels(path: Path, dataset: Dataset) -> Any:
    """As the data set's own validation images are prepared."""
    side, _, channels = dataset.image_shape
    if dataset.source.storage is Storage.RECORDS:
        return decoding.middle(tf.constant(np.asarray(pictures.open_picture(path, 2**16))), side)
    square = pictures.square(path, side)
    return square if channels == 3 else (square @ _LUMA)[..., None]
