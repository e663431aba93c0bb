"""Trains a classifier on a frozen backbone's features, which are computed once for each image."""

from __future__ import annotations

import contextlib
import dataclasses
import platform
import time
import zlib
from typing import Callable, Iterator, Mapping

import numpy as np

import ipucli
from ipucli.checkpoints.file import State
from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import usable_cores
from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError, RunError
from ipucli.core.findings import Finding
from ipucli.datasets.catalogue import Scaling
from ipucli.datasets.samples import NO_LABEL, Images, PictureFiles, Samples, TfRecords, Unreadable
from ipucli.engine.backends.host.backend import HostBackend
from ipucli.engine.backends.interface import AfterExecution, Scorer, Trainer
from ipucli.engine.compat import tf
from ipucli.models.graph import INPUT, Graph
from ipucli.planning.batch import Batch, Validation
from ipucli.planning.plan import Plan, Training
from ipucli.storage.atomic import replacing
from ipucli.storage.cache import cache_folder, fingerprint

# Told how many of how many images are done, and the seconds since the first ones were.
OnFeatures = Callable[[int, int, float], None]
_IMAGES_AT_ONCE = 16


class FeatureBackend:
    """A host's back end for a Plan with `features_once`."""

    compiles = False

    def __init__(
        self, host: HostBackend, plan: Plan, group: ProcessGroup, tell: OnFeatures
    ) -> None:
        self.device = host.device
        self._plan, self._group, self._tell = plan, group, tell
        *frozen, last = plan.graph.layers
        self._backbone = Graph(plan.graph.input_shape, tuple(frozen))
        self._extractor = host.for_part(
            dataclasses.replace(plan, graph=self._backbone, training=None)
        )
        shape = frozen[-1].output_shape
        classifier = dataclasses.replace(
            plan.graph, input_shape=shape, layers=(last._replace(inputs=(INPUT,)),)
        )
        dataset = plan.dataset._replace(image_shape=shape, scaling=Scaling.NONE, native_shape=None)
        config = dataclasses.replace(plan.config, eight_bit_transfer=False)
        self._classifier = host.for_part(
            dataclasses.replace(plan, graph=classifier, dataset=dataset, config=config)
        )
        self.description = self._classifier.description
        self._batch = Batch(_IMAGES_AT_ONCE, 1, group.size, group.size)
        self._engine = self._extractor.scoring_engine(self._batch)
        self.arithmetic = (own := self._classifier.arithmetic) and {**own, "features": self._engine}

    def trainer(self, training: Training, samples: Samples) -> Trainer:
        return _FeatureTrainer(
            self, lambda features: self._classifier.trainer(training, features), samples
        )

    def scorer(self, validation: Validation, samples: Samples) -> Scorer:
        return _FeatureScorer(
            self, lambda features: self._classifier.scorer(validation, features), samples
        )

    def backbone_weights(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        return {name: weights[name] for name in self._backbone.weights}

    def features(self, samples: Samples, weights: Mapping[str, Array]) -> Images:
        """Those of picture files stay in the cache, for a resumed run or the next one."""
        if isinstance(samples, TfRecords):
            raise RunError("the features of TFRecords are not kept")
        if isinstance(samples, Images):
            return Images(self._computed(samples, weights), samples.labels, samples.size)
        path, found = cache_folder("features") / self._key(samples, weights), None
        with contextlib.suppress(OSError, ValueError, EOFError):
            found = np.load(path)
        if not all(self._group.gather(found is not None)) or found is None:
            found = self._computed(samples, weights)
        lost = [index for own in self._group.gather([*samples.lost]) for index in own]
        if not (lost or path.exists()):
            with contextlib.suppress(OSError, MachineError):  # A read-only cache only costs time.
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as file:
                    np.save(file, found)
        labels = np.where(np.isin(np.arange(samples.size), lost), NO_LABEL, samples.labels)
        return Images(found, labels, samples.size)

    def _computed(self, samples: Samples, weights: Mapping[str, Array]) -> Array:
        plan, instances = self._plan, self._group.size
        every = Validation(samples.size, self._batch, 1, False)
        scorer = self._extractor.scorer(every, samples, lambda _, x: tf.cast(x, tf.float32))
        times = []

        def progress(micro_batches: int) -> None:
            times.append(time.perf_counter())
            done = min(micro_batches * every.batch.size, samples.size)
            self._tell(done, samples.size, times[-1] - times[0])

        own = scorer.score(weights, progress)
        progress(every.batches)
        if instances > 1:
            own = self._group.sum(every.in_global_order(own, plan.launch.instance))
        if not np.isfinite(own).all():
            raise RunError("the frozen layers' outputs are not finite", "try precision: 32.32")
        return own[: samples.size]

    def _key(self, files: PictureFiles, weights: Mapping[str, Array]) -> str:
        """All that the features depend on, down to their last bits."""
        config, dataset = self._plan.config, self._plan.dataset
        layers = [
            (x.name, type(x.operation).__name__, vars(x.operation), x.inputs)
            for x in self._backbone.layers
        ]
        return fingerprint(
            ipucli.__version__, tf.__version__, self.description, platform.node(), usable_cores(),
            self._group.size, config.precision, config.nanoo, config.eight_bit_transfer,
            dataset.image_shape, dataset.scaling, dataset.resizing, layers, files.digests,
            self._engine,
            [zlib.crc32(np.ascontiguousarray(array).data) for array in weights.values()],
        )  # fmt: skip


class _FeatureTrainer:
    def __init__(
        self, backend: FeatureBackend, make: Callable[[Images], Trainer], samples: Samples
    ) -> None:
        self._backend, self._make, self._samples = backend, make, samples

    def load(self, state: State) -> None:
        self._frozen = self._backend.backbone_weights(state.weights)
        self._trainer = self._make(self._backend.features(self._samples, self._frozen))
        self._trainer.load(state)

    def use(self, samples: Samples) -> None:
        self._trainer.use(self._backend.features(samples, self._frozen))

    def scale_rates(self, factor: float) -> None:
        self._trainer.scale_rates(factor)

    def train(self, start: int, stop: int, after_execution: AfterExecution) -> None:
        self._trainer.train(start, stop, after_execution)

    def state(self) -> State:
        weights, slots = self._trainer.state()
        return State({**self._frozen, **weights}, slots)

    def findings(self) -> Iterator[Finding]:
        return self._trainer.findings()


class _FeatureScorer:
    """Another run's checkpoint may have another backbone, and then gets features of its own."""

    def __init__(
        self, backend: FeatureBackend, make: Callable[[Images], Scorer], samples: Samples
    ) -> None:
        self._backend, self._make, self._samples = backend, make, samples
        self._last: tuple[dict[str, Array], Scorer, dict[int, Unreadable]] | None = None

    def score(self, weights: Mapping[str, Array], progress: Callable[[int], None]) -> Array:
        frozen, lost = self._backend.backbone_weights(weights), getattr(self._samples, "lost", {})
        if not (self._last and all(map(_is_same, frozen.values(), self._last[0].values()))):
            scorer = self._make(self._backend.features(self._samples, frozen))
            self._last = frozen, scorer, {**lost}
        lost.update(self._last[2])
        return self._last[1].score(weights, progress)


def _is_same(one: Array, other: Array) -> bool:
    return one is other or np.array_equal(one, other)
