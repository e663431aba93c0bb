"""The parts of a modern recipe against the run and the device."""

from __future__ import annotations

from ipucli.core.text import count, figure
from ipucli.datasets.catalogue import Storage
from ipucli.models.operations import DropBranch
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("classifier-epochs-exceed-run")
def classifier_epochs_exceed_run(draft: Draft) -> Problems:
    """The run ends before `classifier-epochs` do."""
    if epochs := draft.config.classifier_epochs:
        length = draft.steps.epoch(draft.steps.total_updates)
        if epochs >= length:
            message = f"the run ends at epoch {figure(length)}, before the backbone would train"
            fix = f"set classifier-epochs: {figure(length / 4)}, or use freeze"
            yield Problem("classifier-epochs", message, fix)


@RULES.error("class-weights-length")
def class_weights_length(draft: Draft) -> Problems:
    """`class-weights` does not have one weight for each class."""
    weights = draft.config.class_weights
    is_known = weights and "num-classes" not in draft.dataset.assumed
    if is_known and len(weights) != (classes := draft.dataset.classes):
        message = f"there are {count(len(weights), 'class weight')} for {classes:,} classes"
        yield Problem("class-weights", message, "set class-weights: null, or give one for each")


@RULES.error("classes-not-counted")
def classes_not_counted(draft: Draft) -> Problems:
    """`balance-classes` is on for TFRecords, whose labels are read only as they are trained on."""
    if draft.config.balance_classes and draft.dataset.source.storage is Storage.TFRECORDS:
        message = f"the classes of {draft.dataset.name} are not counted before training"
        yield Problem(
            "balance-classes", message, "set balance-classes: false, and use class-weights"
        )


@RULES.warning("mixing-one-image")
def mixing_one_image(draft: Draft) -> Problems:
    """`mixup` or `cutmix` is on, and a micro batch has no second image."""
    config = draft.config
    if config.training and config.mixes_pairs and config.micro_batch_size == 1:
        message = "images are mixed within a micro batch, and it has only one"
        yield Problem("micro-batch-size", message, "set micro-batch-size: 8")


@RULES.error("early-stopping-needs-validation")
def early_stopping_needs_validation(draft: Draft) -> Problems:
    """`early-stopping` is on, and nothing validates during training."""
    config = draft.config
    if (
        config.early_stopping
        and config.training
        and not (config.validation and config.validations_per_epoch)
    ):
        fix = "set validations-per-epoch: 1" + " and validation: true" * (not config.validation)
        yield Problem("early-stopping", "early-stopping follows validations during training", fix)


@RULES.warning("best-not-saved")
def best_not_saved(draft: Draft) -> Problems:
    """`early-stopping` is on, and the run saves nothing."""
    if draft.config.early_stopping and not draft.steps.updates_per_checkpoint:
        message = "the run never saves, so the weights that early stopping chooses are lost"
        yield Problem("early-stopping", message, "set ckpts-per-epoch: 1")


@RULES.warning("average-in-fp16")
def average_in_fp16(draft: Draft) -> Problems:
    """`ema-decay` is on at precision 16.16, where the average's small steps are mostly noise."""
    if draft.config.training and draft.config.ema_decay and draft.config.precision == "16.16":
        message = "the average of the weights moves by less than fp16 can hold"
        yield Problem("ema-decay", message, "set precision: 16.32")


@RULES.error("als-needs-plain-updates")
def als_needs_plain_updates(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with an option that counts updates or needs the whole gradient."""
    for name in ("clip-gradient-norm", "ema-decay", "classifier-epochs"):
        if draft.config.auto_loss_scaling and draft.config.value(name):
            message = f"under auto-loss-scaling, the SDK keeps from the optimizer what {name} needs"
            yield Problem(name, message, "set auto-loss-scaling: false and use loss-scaling")


@RULES.error("bfloat16-on-ipu")
def bfloat16_on_ipu(draft: Draft) -> Problems:
    """`bfloat16` is on, and the run may be on an IPU, which has no such type."""
    if draft.config.bfloat16 and draft.config.precision == "32.32" and draft.backend.has_tiles:
        message = "an IPU has no bfloat16; its fast type is the fp16 of precision 16.16"
        yield Problem("bfloat16", message, "set backend: cpu, or bfloat16: false")


@RULES.error("stochastic-depth-on-ipu", ipu_only=True)
def stochastic_depth_on_ipu(draft: Draft) -> Problems:
    """`stochastic-depth` is on. An IPU's random numbers cannot be made again after a resume."""
    if draft.config.stochastic_depth and draft.graph.has(DropBranch):
        message = "stochastic-depth would draw on the device, so a resumed run could not repeat it"
        yield Problem("stochastic-depth", message, "set stochastic-depth: 0, or train on a host")
