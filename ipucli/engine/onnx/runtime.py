"""Runs an ONNX model on this machine's cores."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

from ipucli.cluster.hardware import FEW_CORES, usable_cores
from ipucli.core.arrays import Array

_PIXELS_PER_PIECE = 2**16


class OnnxFunction:
    """Call it with a batch of `images`. `model` is its bytes or its path."""

    def __init__(self, model: bytes | str) -> None:
        cores, options = usable_cores(), onnxruntime.SessionOptions()
        self._lanes = cores if cores <= FEW_CORES else 1
        options.intra_op_num_threads, options.log_severity_level = cores // self._lanes, 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, images: Array) -> Array:
        if self._lanes == 1:
            return self._run(images)
        pieces = min(len(images), max(self._lanes, images[..., 0].size // _PIXELS_PER_PIECE))
        with ThreadPoolExecutor(self._lanes) as pool:
            return np.concatenate([*pool.map(self._run, np.array_split(images, pieces))])

    def _run(self, images: Array) -> Array:
        return np.asarray(self._session.run(None, {"images": images})[0])
