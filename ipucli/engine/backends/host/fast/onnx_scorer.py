"""Scores through onnxruntime, which folds norms into convolutions and packs each weight once."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets.catalogue import Scaling
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.failures import explaining_failures
from ipucli.engine.compat import tf
from ipucli.engine.data.validation_images import ValidationImages
from ipucli.engine.onnx.limits import onnx_fault
from ipucli.engine.protocols import Tensor
from ipucli.planning.batch import Validation
from ipucli.planning.plan import Plan

# For each image. Smaller models are scored about as fast in TensorFlow's loop.
LEAST_FLOPS = 5 * 10**8
_IMAGES_PER_CALL = 32


def suits_onnxruntime(plan: Plan) -> bool:
    config = plan.config
    is_plain = config.precision == "32.32" and not (config.fp_exceptions or config.bfloat16)
    return is_plain and plan.graph.flops >= LEAST_FLOPS and not onnx_fault(plan.graph)


class OnnxScorer:
    """`measure` turns targets and the model's outputs into a row for each image."""

    def __init__(
        self, plan: Plan, validation: Validation, samples: Samples,
        measure: Callable[[Tensor, Tensor], Tensor],
    ) -> None:  # fmt: skip
        self._plan, self._micro, self._measure = plan, validation.batch.micro, measure
        with explaining_failures(plan, training=False):
            self._images = ValidationImages(plan, validation, samples, "float32")

    def score(self, weights: Mapping[str, Array], progress: Callable[[int], None]) -> Array:
        from ipucli.engine.onnx.model import graph_in_onnx
        from ipucli.engine.onnx.runtime import OnnxFunction

        plan, rows, together = self._plan, [], -(-_IMAGES_PER_CALL // self._micro)
        scaling = plan.dataset.scaling if plan.config.accelerator_side_preprocess else Scaling.NONE
        compute = OnnxFunction(graph_in_onnx(plan.graph, scaling, weights))
        with explaining_failures(plan, training=False):
            for number, call in enumerate(self._images.for_one_validation().batch(together)):
                progress(number * together)
                images, targets = (np.concatenate(each.numpy()) for each in call)
                outputs = compute(images.astype(np.float32, copy=False))
                rows.append(self._measure(tf.constant(targets), tf.constant(outputs)).numpy())
        return np.concatenate(rows)
