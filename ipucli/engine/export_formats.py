"""The formats of `ckpt export`. Each writer returns its model as its own runtime reloads it."""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, Callable, Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, MachineError, install_hint, is_importable
from ipucli.core.text import few
from ipucli.engine.compat import keras, tf, without_start_up_noise
from ipucli.engine.data.scaling import as_model_input
from ipucli.engine.inference import OnnxFunction
from ipucli.engine.nn.keras_model import assign, build_model, named_weights
from ipucli.engine.protocols import Tensor
from ipucli.engine.task import mean_over_views, probabilities
from ipucli.engine.tflite_metadata import LABELS_FILE, with_metadata
from ipucli.engine.trained_model import TrainedModel
from ipucli.models.operations import DepthwiseConv
from ipucli.models.token_operations import Attention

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

    path.write_bytes(classifier_in_onnx(model.plan, model.weights, description, model.familiarity))
    return OnnxFunction(path.read_bytes())


def write_int8_onnx(
    model: TrainedModel, description: Mapping[str, str], path: Path, calibration: Array
) -> Reloaded:
    from ipucli.engine.onnx_int8 import quantise

    write_onnx(model, description, exact := path.with_name("exact.onnx"))
    quantise(exact, path, model.plan.graph, calibration)
    return OnnxFunction(path.read_bytes())


def write_tflite(
    model: TrainedModel,
    description: Mapping[str, str],
    path: Path,
    calibration: Array | None = None,
) -> Reloaded:
    """With pictures for `calibration`, it is in int8."""
    if not hasattr(getattr(tf, "lite", None), "TFLiteConverter"):
        raise MachineError(f"TensorFlow {tf.__version__} has no TFLite", install_hint("tflite"))
    if not (saved := path.with_name("saved")).exists():
        _save(model, saved)
    with without_start_up_noise(), contextlib.redirect_stdout(io.StringIO()):
        try:
            converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
            if calibration is not None:
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                # In the others, fixed ranges would lose too much, so each picture sets its own.
                if not any(map(model.plan.graph.has, (Attention, DepthwiseConv))):
                    converter.representative_dataset = lambda: ([x[None]] for x in calibration)
            content = (
                _in_integers(converter) if converter.representative_dataset else converter.convert()
            )
        except Exception as error:  # The class of the converter's errors is not public.
            lacking = re.findall(r"'tf\.(\w+)' op is neither", str(error))
            names = few(dict.fromkeys(lacking)) if lacking else "one of its operations"
            message = f"the TFLite of TensorFlow {tf.__version__} lacks {names}"
            raise CheckError(message, "export to ONNX, or use a later TensorFlow") from error
        schema = _tflite_module("schema_py_generated")
        path.write_bytes(with_metadata(content, schema, model.plan.dataset.image_shape[-1]))
        # TFLite's own tools keep such files in a zip archive after the model.
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in description.items():
                archive.writestr(f"{name}.json", text)
            labels = (" ".join(name.splitlines()) for name in json.loads(description["labels"]))
            archive.writestr(LABELS_FILE, "".join(f"{name}\n" for name in labels))
        interpreter = _tflite_module("interpreter").Interpreter(model_content=path.read_bytes())
        run = interpreter.get_signature_runner()

    def reloaded(images: Array) -> Array:
        with without_start_up_noise():
            return np.asarray(run(images=images)["probabilities"])

    return reloaded


def _in_integers(converter: Any) -> bytes:
    """The probabilities stay floats: as bytes, all those under 0.2% would be 0."""
    tools = tf.lite.experimental
    options = tools.QuantizationDebugOptions(denylisted_ops=["SOFTMAX", "LOGISTIC"])
    debugger = tools.QuantizationDebugger(
        converter=converter, debug_dataset=converter.representative_dataset, debug_options=options
    )
    return bytes(debugger.get_nondebug_quantized_model())


def _tflite_module(name: str) -> Any:
    """LiteRT is the successor of the runtime inside TensorFlow."""
    package = "ai_edge_litert" if is_importable("ai_edge_litert") else "tensorflow.lite.python"
    return importlib.import_module(f"{package}.{name}")


def _save(model: TrainedModel, path: Path) -> None:
    plan, layers = model.plan, build_model(model.plan, None, "float32")
    assign(named_weights(layers), model.weights)
    read = layers.layers[-1].input if model.familiarity else layers.output
    with_features: Any = keras.Model(layers.input, [layers.output, read])

    def classify(images: Tensor) -> dict[str, Tensor]:
        logits, features = mean_over_views(
            plan, lambda x: with_features(as_model_input(plan, x), training=False), images
        )
        outputs = {"probabilities": probabilities(plan.dataset.task, logits)}
        if known := model.familiarity:
            own = tf.math.l2_normalize(features[:, : known.directions.shape[1]], 1)
            cosine = tf.reduce_max(tf.matmul(own, tf.constant(known.directions.T)), 1)
            outputs["unknown"] = tf.less(cosine, known.threshold(plan.config.known_share))
        return outputs

    # Only the variables are tracked, so that loading it needs nothing of Keras or of ipucli.
    module = tf.Module()
    module.weights = list(layers.weights)
    signature = [tf.TensorSpec([None, *model.plan.dataset.image_shape], tf.uint8, "images")]
    module.classify = tf.function(classify, input_signature=signature, autograph=False)
    try:
        tf.saved_model.save(module, str(path), signatures=module.classify)
    except tf.errors.OpError as error:
        raise MachineError(f"cannot write the model: {error.message}", "check for room") from error


INT8_WRITERS: dict[str, Callable[..., Reloaded]] = {"onnx": write_int8_onnx, "tflite": write_tflite}
WRITERS: dict[str, Callable[..., Reloaded]] = {
    "saved_model": write_saved_model,
    "onnx": write_onnx,
    "tflite": write_tflite,
}
