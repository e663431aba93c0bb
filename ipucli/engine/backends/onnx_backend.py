"""A back end for picture files that takes no gradient, and so need not load TensorFlow."""

from __future__ import annotations

import time
from functools import partial
from typing import Callable, Iterator, Mapping

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.core.arrays import Array
from ipucli.core.errors import Finding, Severity
from ipucli.datasets.samples import Images, PictureFiles, Samples, Unreadable
from ipucli.engine.backends.interface import OnTimed, Pace, Scorer, Trainer, features_of
from ipucli.engine.backends.kept_features import OnFeatures, kept_features
from ipucli.engine.inference import OnnxForward, Output, logits_of, outputs_of_files
from ipucli.planning.plan import Plan, Training
from ipucli.planning.steps import Validation
from ipucli.reporting.tag_predictions import score_columns


class OnnxBackend:
    device, compiles = "cpu", False

    def __init__(self, plan: Plan, tell: OnFeatures) -> None:
        self._plan, self._tell = plan, tell
        self._forward = OnnxForward(
            plan, plan.batch, Output.FEATURES if plan.solves else Output.LOGITS
        )
        self.description = f"cpu, {self._forward.runtime}"
        self.arithmetic: dict[str, object] = {}
        message = "kernels has no effect: onnxruntime computes the model"
        idle = Finding("no-effect", Severity.WARNING, message, "leave it out", "kernels")
        self.findings = [idle] * (plan.config.kernels == "on")

    def trainer(self, training: Training, samples: Samples) -> Trainer:
        raise AssertionError("it is chosen only where nothing is trained by gradients")

    def scorer(self, validation: Validation, samples: Samples) -> Scorer:
        return _OnnxScorer(partial(self._logits, validation, samples), samples)

    def features(self, samples: Samples, weights: Mapping[str, Array]) -> Images:
        compute = partial(self._outputs, weights, self._tell)
        runtime = self._forward.runtime
        return kept_features(self._plan, samples, weights, ProcessGroup(), runtime, compute)

    def _logits(
        self, validation: Validation, samples: Samples, weights: Mapping[str, Array],
        progress: Callable[[int], None], timed: OnTimed,
    ) -> tuple[Array, Array]:  # fmt: skip
        """Each sample's, and whether it could be read."""
        if self._plan.solves:
            features, are_there = features_of(self, samples, weights)
            return logits_of(self._plan.graph, weights, features), are_there
        micro, moments = validation.batch.micro, []

        def tell(done: int, total: int, seconds: float) -> None:
            moments.append(seconds)
            progress(done // micro)

        logits = np.zeros((samples.size, self._plan.dataset.classes), "f")
        are_there = np.zeros(samples.size, bool)
        for number, row in self._outputs(weights, tell, samples):
            logits[number], are_there[number] = row, True
        if timed:
            began = time.perf_counter()
            self._forward(np.zeros((micro, *self._plan.dataset.image_shape), np.uint8))
            timed(Pace(samples.size / moments[-1], time.perf_counter() - began))
        return logits, are_there

    def _outputs(
        self, weights: Mapping[str, Array], tell: OnFeatures, files: Samples
    ) -> Iterator[tuple[int, Array]]:
        assert isinstance(files, PictureFiles)
        self._forward.load(weights)
        done, began = 0, time.perf_counter()
        tell(0, files.size, 0)
        for batch in outputs_of_files(self._plan, self._forward, files.paths):
            for number, found in enumerate(batch, done):
                if isinstance(found, str):
                    files.lost[number] = Unreadable(found)
                else:
                    yield number, found
            done += len(batch)
            tell(done, files.size, time.perf_counter() - began)


class _OnnxScorer:
    def __init__(self, logits: Callable[..., tuple[Array, Array]], samples: Samples) -> None:
        self._logits, self._labels = logits, np.asarray(samples.labels)

    def score(
        self, weights: Mapping[str, Array], progress: Callable[[int], None], timed: OnTimed = None
    ) -> Mapping[str, Array]:
        logits, are_there = self._logits(weights, progress, timed)
        return {**score_columns(self._labels, logits), "weight": are_there}
