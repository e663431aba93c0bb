"""Reads a published model's safetensors as the weights of its graph."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import DamageError, MachineError, ModelError, need_extra
from ipucli.models.graph import Graph
from ipucli.models.pretrained.hub import weight_files
from ipucli.models.pretrained.published import CLASSIFIER, Published
from ipucli.models.pretrained.tensors import Tensors

_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_SAME_MODEL = "check that its config.json and its safetensors belong together"


def published_weights(
    published: Published, folder: Path, graph: Graph, *, with_classifier: bool
) -> dict[str, Array]:
    """Every weight of the backbone, in fp32, and those of the classifier if that is asked for."""
    architecture, name = published.architecture, published.name
    arrays = {key: a for path in weight_files(folder) for key, a in _read(path).items()}
    tensors = Tensors(arrays, architecture.prefix)
    try:
        by_layer = dict(architecture.weights(tensors, graph))
        if with_classifier:
            by_layer[CLASSIFIER] = tensors.product(architecture.classifier)
    except KeyError as error:
        raise ModelError(f"{name} has no tensor {error.args[0]}", _SAME_MODEL) from None
    except (ValueError, IndexError):
        message = f"the tensors of {name} have other shapes than its config says"
        raise ModelError(message, _SAME_MODEL) from None
    weights = {
        f"{layer}/{own}": np.ascontiguousarray(array, np.float32)
        for layer, own_weights in by_layer.items()
        for own, array in own_weights.items()
    }
    wanted = {n: w.shape for n, w in graph.weights.items() if n.partition("/")[0] in by_layer}
    for key in {**wanted, **weights}:
        found = weights[key].shape if key in weights else None
        if found != wanted.get(key):
            message = (
                f"in {name}, {key} has the shape {found}, and its config says {wanted.get(key)}"
            )
            raise ModelError(message, _SAME_MODEL)
    return weights


def _read(path: Path) -> dict[str, Array]:
    need_extra("pretrained", "safetensors", "reading a pretrained model needs safetensors")
    import safetensors

    try:
        entries = safetensors.deserialize(path.read_bytes())
    except OSError as error:
        raise MachineError(f"cannot read {path}: {error.strerror}", "check the file") from None
    except safetensors.SafetensorError:
        hint = "delete it, and then download or copy it again"
        message = f"{path.resolve()} is cut short, or is no safetensors file"
        raise DamageError(message, hint) from None
    arrays = {}
    for name, entry in entries:
        kind, content = entry["dtype"], entry["data"]
        if kind == "BF16":  # NumPy lacks it. It is the upper half of an fp32.
            kind, content = "F32", np.frombuffer(content, "<u2").astype("<u4") << 16
        if kind in _FLOATS:
            arrays[name] = np.frombuffer(content, _FLOATS[kind]).reshape(entry["shape"])
    return arrays
