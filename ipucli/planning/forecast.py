"""What a run will cost in time, jobs and disk space."""

from __future__ import annotations

import math
from typing import NamedTuple

from ipucli.cluster.hardware import BackendKind
from ipucli.optimizers.catalogue import slot_names
from ipucli.planning import ipu_speed
from ipucli.planning.ipu_speed import Basis, Rate, Workload
from ipucli.planning.plan import Plan, Training
from ipucli.planning.steps import SECONDS_TO_EXIT, Validation

_MEASURED_ERROR = 0.15
_SAVED_BYTES_PER_SECOND = 200e6
# Training is a forward pass, and a backward pass that costs twice as much.
_HOST_TRAINING_OVER_SCORING = 3
# The one published figure, for a cached ViT-B/16 in Graphcore's tutorial.
_SECONDS_TO_LOAD_A_PROGRAM = 31
_HDF5_BYTES_PER_ARRAY, _BYTES_PER_FILE, _BYTES_PER_RECORD = 1536, 32 * 1024, 256
_BYTES_PER_DIGEST = 8


class Trial(NamedTuple):
    """A run whose speed was measured. It has no `backend` if the run does not say which."""

    name: str
    plan: Plan
    images_per_second: float
    backend: BackendKind | None
    processes: int | None
    cores: int | None
    features_per_second: float | None = None


class Times(NamedTuple):
    """In seconds, without compilation. A kill loses at most the training of `at_risk`."""

    epoch: float
    execution: float
    run: float
    at_risk: float


class Forecast(NamedTuple):
    """There are no `times` while the size of the data is unknown."""

    rate: Rate
    times: Times | None
    backend: BackendKind

    @property
    def slowest(self) -> float:
        """What the times are multiplied by at the slow end of the range."""
        return self.rate.images_per_second / self.rate.low

    def ipu_hours(self, ipus: int) -> float | None:
        return self.times.run * ipus / 3600 if self.times and self.backend.has_tiles else None

    def jobs(self, limit: float | None) -> int | None:
        """How many it takes under this time limit. None if one might get nowhere."""
        if not (self.times and limit):
            return 1
        usable = limit - self.backend.seconds_to_start - SECONDS_TO_EXIT
        if self.backend.compiles and usable < self.times.run:
            usable -= usable % self.times.execution if usable > 0 else 0
        return math.ceil(self.times.run / usable) if usable > 0 else None


def forecast(plan: Plan, trial: Trial | None = None) -> Forecast | None:
    """None where nothing supports a figure."""
    if plan.config.inference and not plan.training and plan.validation and plan.backend.has_tiles:
        return _of_inference(plan, plan.validation)
    if not plan.training or not (plan.backend.has_tiles or trial):
        return None
    if plan.solves:
        return _of_solving(plan, trial) if trial else None
    if trial and trial.plan.solves:
        return None
    workload = Workload.of(plan)
    if trial and trial.plan.features_once != plan.features_once and not plan.backend.has_tiles:
        return None  # One of the two runs the backbone in every epoch.
    rate = _measured(plan, trial) if trial else ipu_speed.predicted_rate(workload)
    if rate is None:
        return None
    is_sized = "train-size" not in plan.dataset.assumed
    times = _times(plan, plan.training, rate.images_per_second) if is_sized else None
    if times and trial and plan.features_once and not plan.backend.has_tiles:
        images = plan.dataset.train_size + (plan.validation.size if plan.validation else 0)
        if trial.features_per_second:
            work = workload.flops_per_image / Workload.of(trial.plan).flops_per_image
            work *= plan.config.views / trial.plan.config.views
            times = times._replace(run=times.run + images * work / trial.features_per_second)
        else:
            rate = rate._replace(why=f"{rate.why}, which did not time the features")
    return Forecast(rate, times, plan.backend)


def _of_solving(plan: Plan, trial: Trial) -> Forecast | None:
    """Nearly all of the time goes into the features."""
    if not trial.features_per_second:
        return None
    per_second = trial.features_per_second * trial.plan.config.views / plan.config.views
    rate = _measured(plan, trial._replace(images_per_second=per_second))
    seconds = plan.dataset.train_size / rate.images_per_second
    times = None if "train-size" in plan.dataset.assumed else Times(seconds, seconds, seconds, 0)
    return Forecast(rate, times, plan.backend)


def _of_inference(plan: Plan, validation: Validation) -> Forecast | None:
    if not (rate := ipu_speed.predicted_inference(plan, validation)):
        return None
    seconds = validation.batches * validation.batch.size / rate.images_per_second
    return Forecast(rate, Times(seconds, seconds, seconds, 0), plan.backend)


def _measured(plan: Plan, trial: Trial) -> Rate:
    """The trial's own rate, or where it did other work, that rate in proportion."""
    ours, theirs = Workload.of(plan), Workload.of(trial.plan)
    if plan.backend.has_tiles:
        scale = ipu_speed.images_per_second(ours) / ipu_speed.images_per_second(theirs)
    else:
        scale = theirs.flops_per_image / ours.flops_per_image
    rate = trial.images_per_second * scale
    if other := _first_difference(plan, trial.plan):
        why = f"scaled from {trial.name}, whose {other} differs, so good to about a factor of two"
        return Rate(rate, rate / 2, rate * 2, Basis.MEASURED, why)
    error = _MEASURED_ERROR if plan.ipus <= max(16, trial.plan.ipus) else 0.25
    why = f"measured in {trial.name}"
    return Rate(rate, rate * (1 - error), rate * (1 + error), Basis.MEASURED, why)


def _first_difference(plan: Plan, other: Plan) -> str | None:
    names = ["model-name", "image-size", "precision", "micro-batch-size", "synthetic-data"]
    names += ["dataset", "norm-layer", "pretrained", "freeze", "optimizer"]
    names += (
        ["pipeline-splits", "device-mapping", "recomputation", "chip"]
        if plan.backend.has_tiles
        else []
    )
    return next((n for n in names if plan.config.value(n) != other.config.value(n)), None)


def _times(plan: Plan, training: Training, rate: float) -> Times:
    steps, per_update = training.steps, plan.batch.size / rate
    saving = steps.checkpoint_count * checkpoint_bytes(plan) / _SAVED_BYTES_PER_SECOND
    validating = 0.0
    if plan.validation and plan.backend.has_tiles:
        scale = ipu_speed.images_per_second(Workload.of(plan)) / rate
        validating = scale * ipu_speed.seconds_to_drain(plan.config, plan.validation_placement)
    elif plan.validation:
        validating = plan.validation.size / rate / _HOST_TRAINING_OVER_SCORING
    # The two phases configure the IPUs differently, so each change of phase loads a program.
    changes = 2 * steps.validations_during_training * plan.backend.compiles
    validating *= plan.config.views
    pauses = _validations(plan, training) * validating + changes * _SECONDS_TO_LOAD_A_PROGRAM
    unsaved = max(steps.first_checkpoint, steps.updates_per_checkpoint) or steps.total_updates
    return Times(
        epoch=steps.updates_per_epoch * per_update,
        execution=steps.updates_per_execution * per_update,
        run=steps.total_updates * per_update + pauses + saving,
        at_risk=min(unsaved, steps.total_updates) * per_update,
    )


def _validations(plan: Plan, training: Training) -> int:
    config, steps = plan.config, training.steps
    during = steps.validations_during_training
    scores_each = config.checkpoint_input_dir and (
        config.checkpoint_input_dir == config.checkpoint_output_dir
    )
    return max(during + 1, steps.checkpoint_count if scores_each else 0) if plan.validation else 0


def checkpoint_bytes(plan: Plan) -> int:
    """A host writes fp32 whatever the precision, so only a run that must be on IPUs gets less."""
    config, graph = plan.config, plan.graph
    must_be_ipus = config.backend == "ipu" or plan.launch.poprun
    width = 2 if must_be_ipus and config.precision == "16.16" else 4
    cycles = bool(plan.training and plan.training.curve.momentum)
    slots = len(slot_names(config.optimizer, config.optimizer_params, cycles=cycles))
    slots += bool(config.ema_decay)
    return _BYTES_PER_FILE + sum(
        (1 + slots) * (_HDF5_BYTES_PER_ARRAY + width * weight.size)
        if weight.trained
        else _HDF5_BYTES_PER_ARRAY + 4 * weight.size
        for weight in graph.weights.values()
    )


def disk_bytes(plan: Plan) -> int:
    """The most that the folder of an unbroken run holds."""
    if not (training := plan.training):
        return 0
    config, steps, validations = plan.config, training.steps, _validations(plan, training)
    held = steps.checkpoint_count
    if keep := config.keep_checkpoint_max:
        # A new one is written before an old one goes, and the best may be older than the rest.
        held = min(held, keep + 1 + bool(steps.updates_per_validation))
    copies = plan.launch.instances if config.ckpt_all_instances else 1
    logs = -(-steps.total_updates // steps.updates_per_log) if steps.updates_per_log else 0
    records = _BYTES_PER_RECORD * (logs + validations)
    pictures = plan.dataset.train_size + plan.dataset.validation_size
    pictures *= plan.dataset.source.is_own_pictures
    each = checkpoint_bytes(plan) + _BYTES_PER_DIGEST * pictures
    return held * copies * each + records + _BYTES_PER_RECORD * pictures + _BYTES_PER_FILE
