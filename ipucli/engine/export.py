"""`ckpt export`: writes a checkpoint as a model that takes raw pixels, and checks what it wrote."""

from __future__ import annotations

import json
import math
import tempfile
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, RunError
from ipucli.core.text import count
from ipucli.datasets.catalogue import Dataset
from ipucli.datasets.resizing import describe_preparation
from ipucli.engine.inference import Output, onnx_fault
from ipucli.engine.int8_check import Pictures, Quality, qualities
from ipucli.engine.trained_model import TrainedModel
from ipucli.planning.steps import Batch
from ipucli.storage.atomic import writing
from ipucli.storage.cache import OnProgress, silently
from ipucli.system.installation import need_tensorflow

# Another runtime adds in another order.
_TOLERANCES = {"saved_model": 1e-5, "onnx": 1e-4, "tflite": 1e-4}
# Of other programs' models. A SavedModel under such a name would mislead.
_FOREIGN_SUFFIXES = (".h5", ".keras", ".pb", ".pt", ".pth", ".safetensors", ".mlmodel", ".ort")


class Int8(NamedTuple):
    """It may lose up to `most_points` of its score."""

    pictures: Pictures
    most_points: float


class Exported(NamedTuple):
    """How far the exact model's outputs are from the checkpoint's, and what int8 changed."""

    apart: float
    qualities: Sequence[Quality] = ()


def format_for(path: Path, *, int8: bool = False) -> str:
    """Raises an error if the model may not be written there."""
    suffix = path.suffix.lower()
    if suffix in _FOREIGN_SUFFIXES:
        message = f"there is no export to {suffix}"
        raise CheckError(message, "name a .onnx or .tflite file, or a folder")
    kind = suffix[1:] if suffix in (".onnx", ".tflite") else "saved_model"
    if int8 and kind == "saved_model":
        raise CheckError("a SavedModel cannot be in int8", "name a .onnx or .tflite file")
    with writing(path):
        is_empty_folder = path.is_dir() and not any(path.iterdir())
        if path.exists() and not (kind == "saved_model" and is_empty_folder):
            raise CheckError(f"{path} is already there", "remove it, or choose another name")
    return kind


def export(
    model: TrainedModel, path: Path, *, unknown: bool = False, int8: Int8 | None = None,
    progress: OnProgress = silently,
) -> Exported:  # fmt: skip
    """Write the model, reload it, and keep it only if it is right."""
    if unknown and not model.familiarity:
        message = f"{model.source} cannot tell what is unknown, since its classifier was not solved"
        raise CheckError(message, "train with --config finetune on a host, or leave out --unknown")
    model = model if unknown else model._replace(familiarity=None)
    plan, kind = model.plan, format_for(path)
    if kind == "onnx" and (fault := onnx_fault(plan.graph)):
        raise fault
    need_tensorflow("an export")
    from ipucli.engine.backends.host.backend import HostBackend
    from ipucli.engine.export_formats import INT8_WRITERS, WRITERS

    images = _test_pictures(plan.dataset.image_shape)
    # In plain TensorFlow, so that no runtime is held against itself.
    host = HostBackend(plan, ProcessGroup(), fast=False, tune_process=False)
    forward = host.forward(Batch(len(images), 1, 1), Output.PROBABILITIES)
    forward.load(model.weights)
    # On the same disk, so that it can be renamed into place. Folders are made only on success.
    above = next(folder for folder in path.absolute().parents if folder.exists())
    with writing(path), tempfile.TemporaryDirectory(".partial", f".{path.name}.", above) as scratch:
        partial = Path(scratch, "model")
        reloaded = WRITERS[kind](model, _description(model), partial)
        apart = float(np.abs(reloaded(images) - forward(images)).max())
        if not apart <= _TOLERANCES[kind]:
            message = f"once reloaded, the model's outputs differ by {apart:.3g}"
            raise RunError(message, "check the checkpoint with `ipucli ckpt verify`")
        found: list[Quality] = []
        if int8:
            exact, partial = (reloaded, partial.stat().st_size), Path(scratch, "int8")
            small = INT8_WRITERS[kind](
                model, _description(model), partial, int8.pictures.calibration
            )
            found += qualities(
                model, int8.pictures, [exact, (small, partial.stat().st_size)], progress
            )
            _check_loss(plan.dataset, int8, *found)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.rename(path)
    return Exported(apart, found)


def _test_pictures(shape: tuple[int, ...]) -> Array:
    """Noise, and waves of colour: on noise alone, some models give every class 0."""
    random, (rows, columns, _) = np.random.RandomState(0), np.indices(shape)
    waves = [np.sin((rows + n * columns) / 9 / n + random.rand(shape[-1]) * 6) for n in (1, 3)]
    return np.array([random.rand(*shape) * 255, *(128 + 70 * each for each in waves)], np.uint8)


def _check_loss(dataset: Dataset, int8: Int8, before: Quality, after: Quality) -> None:
    if (points := round(100 * (before.score - after.score), 6)) > int8.most_points:
        message = (
            f"nothing was written: int8 takes the {dataset.task.metric.replace('_', ' ')} on "
            f"{count(len(int8.pictures.checked), 'picture')} from {before.score:.1%} to "
            f"{after.score:.1%}, and --max-loss is {int8.most_points:g}"
        )
        hint = (
            f"to accept that, add --max-loss {math.ceil(10 * points) / 10:g}; or leave out --int8"
        )
        raise CheckError(message, hint)


def _description(model: TrainedModel) -> dict[str, str]:
    """As JSON: the classes' names, any thresholds, and how a picture becomes the model's input."""
    dataset = model.plan.dataset
    preprocessing = describe_preparation(dataset.preparation)
    labels = [*map(dataset.class_name, range(dataset.classes))]
    about = {"labels": labels, "preprocessing": preprocessing}
    if model.thresholds is not None:
        about["thresholds"] = [round(each, 6) for each in model.thresholds.tolist()]
    return {name: json.dumps(value) for name, value in about.items()}
