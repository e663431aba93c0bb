"""`ckpt export`: writes a checkpoint as a SavedModel that takes raw pixels."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import numpy as np

from ipucli.core.errors import MachineError, RunError
from ipucli.engine.compat import tf
from ipucli.engine.nn.classifier import Classifier
from ipucli.engine.prepare import TrainedModel
from ipucli.engine.protocols import Tensor
from ipucli.storage.atomic import writing

_TOLERANCE = 1e-5


def export(model: TrainedModel, path: Path) -> float:
    """Write the SavedModel, reload it, and return how far its outputs are from the original's."""
    shape, classifier = model.plan.dataset.image_shape, Classifier(model.plan, model.weights)

    def classify(images: Tensor) -> dict[str, Tensor]:
        return {"probabilities": classifier.probabilities(images)}

    # Only the variables are tracked, so that loading it needs nothing of Keras or of ipucli.
    module = tf.Module()
    module.weights = list(classifier.model.weights)
    signature = [tf.TensorSpec([None, *shape], tf.uint8, "images")]
    module.classify = tf.function(classify, input_signature=signature, autograph=False)
    images = tf.constant(np.random.RandomState(0).randint(0, 256, (3, *shape), np.uint8))
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with writing(path):
            partial.mkdir(parents=True)
        tf.saved_model.save(module, str(partial), signatures=module.classify)
        reloaded = tf.saved_model.load(str(partial))
        served = reloaded.signatures["serving_default"](images=images)["probabilities"]
        apart = float(np.abs(served.numpy() - classifier.probabilities(images).numpy()).max())
        if not apart <= _TOLERANCE:
            message = f"once reloaded, the model's outputs differ by {apart:.3g}"
            raise RunError(message, "check the checkpoint with `ipucli ckpt verify`")
        with writing(path):
            partial.rename(path)
    except tf.errors.OpError as error:
        raise MachineError(f"cannot write {path}: {error.message}", "check for room") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return apart
