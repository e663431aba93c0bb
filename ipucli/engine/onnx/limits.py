"""When a graph can go through ONNX. Asking loads none of its libraries."""

from __future__ import annotations

from ipucli.core.errors import CheckError, IpucliError, MachineError, install_hint, is_importable
from ipucli.models.graph import Graph
from ipucli.models.operations import Opaque

# One file holds 2 GiB.
_MOST_PARAMETERS = 500_000_000


def has_onnx() -> bool:
    return is_importable("onnx") and is_importable("onnxruntime")


def onnx_fault(graph: Graph) -> IpucliError | None:
    if graph.has(Opaque):
        hint = "export a SavedModel, and convert that with tf2onnx"
        return CheckError("a Keras model of your own cannot be written as ONNX", hint)
    if graph.parameters > _MOST_PARAMETERS:
        return CheckError("the model is too large for one ONNX file", "export a SavedModel")
    if not has_onnx():
        return MachineError("ONNX needs onnx and onnxruntime", install_hint("onnx"))
    return None
