"""`predict`: names the class of each picture file, a batch at a time."""

from __future__ import annotations

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence, TypedDict

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import FEW_CORES, usable_cores
from ipucli.core.arrays import Array
from ipucli.core.errors import RunError
from ipucli.datasets import cropping, pictures
from ipucli.datasets.catalogue import Dataset, Storage
from ipucli.datasets.own_pictures.listing import Folder, suffix_of
from ipucli.engine.onnx.limits import onnx_fault
from ipucli.engine.prepare import TrainedModel
from ipucli.system.installation import find_installation, need_tensorflow

# Enough that shrinking a photograph to this first does not show in the result.
_AMPLE_SIDE = 2048
_LUMA = (0.299, 0.587, 0.114)
_PIXELS_PER_BATCH, _LARGEST_BATCH = 2**20, 128
# About 15 s of onnxruntime's time on two cores, or 550 pictures for ResNet-18.
_FLOPS_FOR_KERNELS = 2 * 10**12


class LikelyClass(TypedDict):
    label: int
    name: str
    confidence: float


class PredictionRecord(TypedDict):
    image: str
    classes: list[LikelyClass]
    problem: str | None
    checkpoint: str


class PictureToName(NamedTuple):
    """It has a `problem` if listing its folder has shown one."""

    path: str
    problem: str | None = None


def list_pictures(paths: Sequence[Path]) -> Iterator[PictureToName]:
    """Files as they are given, and all the pictures under each folder, in order of their names."""
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112
            yield PictureToName(str(path))
            continue
        found = [
            PictureToName(*each)
            for entries in Folder(path).walk()
            for each in {
                **dict.fromkeys(filter(_may_be_picture, entries.pictures)),
                **entries.faults,
            }.items()
        ]
        yield from found or [PictureToName(str(path), f"{path} holds no picture")]


def predict(
    model: TrainedModel, wanted: Sequence[PictureToName], top: int, *, tune_process: bool = False
) -> Iterator[PredictionRecord]:
    dataset = model.plan.dataset
    size = max(1, min(_PIXELS_PER_BATCH // dataset.image_shape[0] ** 2, _LARGEST_BATCH))
    classify = _for_many(model, len(wanted), size, tune_process) or _classifier(model)

    def read(picture: PictureToName) -> Array | str:
        try:
            return picture.problem or _pixels(Path(picture.path), dataset)
        except Exception as error:  # A decoder can raise anything at damaged bytes.
            return f"{picture.path} {pictures.explain_fault(Path(picture.path), error)}"

    with ThreadPoolExecutor(usable_cores()) as pool:
        for batch in (wanted[start : start + size] for start in range(0, len(wanted), size)):
            results = [*pool.map(read, batch)]
            images = [each for each in results if not isinstance(each, str)]
            rows = iter(classify(np.stack(images).astype(np.float32)) if images else ())
            for picture, result in zip(batch, results):
                problem = result if isinstance(result, str) else None
                classes = [] if problem else _likeliest(model, next(rows), top)
                yield PredictionRecord(
                    image=picture.path, classes=classes, problem=problem, checkpoint=model.source
                )


def _may_be_picture(path: str) -> bool:
    """A file with no suffix is more often a licence than a picture."""
    return bool(suffix_of(path)) or not pictures.fault_of(Path(path))


def _for_many(
    model: TrainedModel, count: int, batch: int, tune_process: bool
) -> Callable[[Array], Array] | None:
    """The host's kernels, if they are faster and there is enough work to repay their start."""
    plan = model.plan
    is_worth_it = plan.graph.is_mostly_3x3 and count * plan.graph.flops >= _FLOPS_FOR_KERNELS
    if not is_worth_it or usable_cores() > FEW_CORES or find_installation().host_fault():
        return None
    from ipucli.engine.backends.host.backend import HostBackend

    in_fp32 = dataclasses.replace(
        plan.config, precision="32.32", bfloat16=False, fp_exceptions=False
    )
    plan = dataclasses.replace(plan, config=in_fp32)
    backend = HostBackend(plan, ProcessGroup(), tune_process=tune_process)
    logits_of = backend.classifier(model.weights, batch)
    return logits_of and (lambda images: _softmax(logits_of(images)))


def _classifier(model: TrainedModel) -> Callable[[Array], Array]:
    """From pixels to probabilities. onnxruntime starts in a fraction of TensorFlow's time."""
    plan = model.plan
    needs_keras = bool(onnx_fault(plan.graph))
    if needs_keras or _resizes_as_imagenet(plan.dataset):
        need_tensorflow()
        import ipucli.engine.compat  # noqa: F401 - Here, so that no thread that decodes loads it.
    if needs_keras:
        from ipucli.engine.nn.classifier import Classifier

        return Classifier(plan, model.weights)
    from ipucli.engine.onnx.model import graph_in_onnx
    from ipucli.engine.onnx.runtime import OnnxFunction

    logits_of = OnnxFunction(graph_in_onnx(plan.graph, plan.dataset.scaling, model.weights))
    return lambda images: _softmax(logits_of(images))


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _likeliest(model: TrainedModel, probabilities: Array, top: int) -> list[LikelyClass]:
    if not np.isfinite(probabilities).all():
        hint = "the run had diverged; try an earlier checkpoint"
        raise RunError(f"the outputs of {model.source} are not finite", hint)
    return [
        LikelyClass(
            label=n, name=model.plan.dataset.class_name(n), confidence=float(probabilities[n])
        )
        for n in np.argsort(-probabilities, kind="stable")[:top].tolist()
    ]


def _resizes_as_imagenet(dataset: Dataset) -> bool:
    return dataset.source.storage is Storage.TFRECORDS and not dataset.resizing


def _pixels(path: Path, dataset: Dataset) -> Array:
    """Prepare a picture as the data set's own validation images are prepared."""
    side, _, channels = dataset.image_shape
    if _resizes_as_imagenet(dataset):
        from ipucli.engine.compat import tf
        from ipucli.engine.data.tfrecords import middle

        return middle(
            tf.constant(np.asarray(pictures.open_picture(path, _AMPLE_SIDE))), side
        ).numpy()
    square = cropping.square(path, side, resizing=dataset.resizing)
    return square if channels == 3 else (square @ _LUMA)[..., None]
