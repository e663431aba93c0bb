"""The formats of `ckpt export`. Each writer returns its model as its own runtime reloads it."""

from __future__ import annotations

import contextlib
import io
import re
import zipfile
from pathlib import Path
from typing import Callable, Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, MachineError
from ipucli.core.text import few
from ipucli.engine.compat import tf, without_start_up_noise
from ipucli.engine.data.scaling import as_model_input
from ipucli.engine.inference import OnnxFunction, TrainedModel
from ipucli.engine.nn.keras_model import assign, build_model, named_weights
from ipucli.engine.protocols import Tensor
from ipucli.engine.task import probabilities

Reloaded = Callable[[Array], Array]


def write_saved_model(model: TrainedModel, description: Mapping[str, str], path: Path) -> Reloaded:
    _save(model, path)
    (path / "assets.extra").mkdir()
    for name, text in description.items():
        (path / "assets.extra" / f"{name}.json").write_text(text)
    loaded = tf.saved_model.load(str(path))
    return lambda x: np.asarray(loaded.signatures["serving_default"](images=x)["probabilities"])


def write_onnx(model: TrainedModel, description: Mapping[str, str], path: Path) -> Reloaded:
    from ipucli.engine.onnx_model import classifier_in_onnx

    path.write_bytes(classifier_in_onnx(model.plan, model.weights, description))
    return OnnxFunction(path.read_bytes())


def write_tflite(model: TrainedModel, description: Mapping[str, str], path: Path) -> Reloaded:
    _save(model, saved := path.with_name("saved"))
    with without_start_up_noise(), contextlib.redirect_stdout(io.StringIO()):
        try:
            content = tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert()
        except Exception as error:  # The class of the converter's errors is not public.
            lacking = re.findall(r"'tf\.(\w+)' op is neither", str(error))
            names = few(dict.fromkeys(lacking)) if lacking else "one of its operations"
            message = f"the TFLite of TensorFlow {tf.__version__} lacks {names}"
            raise CheckError(message, "export to ONNX, or use a later TensorFlow") from error
        path.write_bytes(content)
        # TFLite's own tools keep such files in a zip archive after the model.
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in description.items():
                archive.writestr(f"{name}.json", text)
        run = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()

    def reloaded(images: Array) -> Array:
        with without_start_up_noise():
            return np.asarray(run(images=images)["probabilities"])

    return reloaded


def _save(model: TrainedModel, path: Path) -> None:
    plan, layers = model.plan, build_model(model.plan, None, "float32")
    assign(named_weights(layers), model.weights)

    def classify(images: Tensor) -> dict[str, Tensor]:
        logits = layers(as_model_input(plan, images), training=False)
        return {"probabilities": probabilities(plan.dataset.task, logits)}

    # Only the variables are tracked, so that loading it needs nothing of Keras or of ipucli.
    module = tf.Module()
    module.weights = list(layers.weights)
    signature = [tf.TensorSpec([None, *model.plan.dataset.image_shape], tf.uint8, "images")]
    module.classify = tf.function(classify, input_signature=signature, autograph=False)
    try:
        tf.saved_model.save(module, str(path), signatures=module.classify)
    except tf.errors.OpError as error:
        raise MachineError(f"cannot write the model: {error.message}", "check for room") from error


WRITERS = {"saved_model": write_saved_model, "onnx": write_onnx, "tflite": write_tflite}
