"""Options that are set, and that the rest of the config leaves with nothing to do."""

from __future__ import annotations

from typing import Callable, NamedTuple

from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.core.words import listing
from ipucli.models.operations import BatchNorm, Norm
from ipucli.planning.draft import Draft, UndecidableError
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


class Idle(NamedTuple):
    """`when` it holds, `options` do nothing, because of the option `cause`."""

    cause: str
    why: str
    options: tuple[str, ...]
    when: Callable[[Draft], object]


def _lacks(draft: Draft, kind: type) -> bool:
    return not any(isinstance(layer.operation, kind) for layer in draft.graph.layers)


_OF_TRAINING = (
    *(name for name, option in OPTIONS.items() if option.heading is Heading.OPTIMIZER),
    "num-epochs", "max-steps", "weight-updates-per-epoch", "loss-scaling", "auto-loss-scaling",
    "ckpts-per-epoch", "first-ckpt-epoch", "save-checkpoint-steps", "keep-checkpoint-max",
    "ipu-options", "limit-train-batches", "validations-per-epoch", "resume", "init-from",
    "mlperf-logging",
)  # fmt: skip
_OF_VALIDATION = (
    *(name for name, option in OPTIONS.items() if option.heading is Heading.VALIDATION),
    "validation-size", "validation-ipu-options", "sweep",
)  # fmt: skip

# fmt: off
IDLE = [
    Idle("training", "training is off", _OF_TRAINING,
         lambda d: not d.config.training),
    Idle("validation", "validation is off", _OF_VALIDATION,
         lambda d: not d.config.validation),
    Idle("precision", "nothing is in fp16", ("half-partials", "loss-scaling", "nanoo"),
         lambda d: d.config.precision == "32.32"),
    Idle("pipeline-splits", "there are no pipeline-splits", ("pipeline-schedule",),
         lambda d: d.stages == 1),
    Idle("num-replicas", "there is one replica", ("max-cross-replica-buffer-size",),
         lambda d: d.config.num_replicas == 1),
    Idle("optimizer-state-offloading", "nothing is offloaded", ("min-remote-tensor-size",),
         lambda d: not d.config.optimizer_state_offloading),
    Idle("model-name", "the model has no norm layer", ("norm-layer", "stable-norm"),
         lambda d: _lacks(d, Norm)),
    Idle("norm-layer", "the model has no batch norm", ("dbn-replica-group-size",),
         lambda d: _lacks(d, BatchNorm)),
    Idle("synthetic-data", "the data is synthetic", ("dataset-path",),
         lambda d: d.config.synthetic_data),
    Idle("dataset", "the digits ship with ipucli", ("dataset-path",),
         lambda d: d.config.dataset == "digits"),
    Idle("dataset", "the data set has one size of image", ("image-size",),
         lambda d: d.dataset.layout not in ("folder", "tfrecord")),
    Idle("dataset", "the data set has its own split", ("validation-split", "split-seed"),
         lambda d: d.dataset.layout != "folder"),
    Idle("dataset", "this data set cannot be downloaded", ("download",),
         lambda d: d.dataset.layout not in ("idx", "cifar")),
    Idle("download", "download is off", ("download-mirror",),
         lambda d: not d.config.download),
    Idle("wandb", "wandb is off", ("wandb-run-name", "wandb-tags", "wandb-project", "wandb-entity"),
         lambda d: not d.config.wandb),
    Idle("save-checkpoint-steps", "save-checkpoint-steps decides", ("ckpts-per-epoch",),
         lambda d: d.config.save_checkpoint_steps),
    Idle("ckpts-per-epoch", "nothing is saved", ("first-ckpt-epoch", "keep-checkpoint-max"),
         lambda d: not d.steps.updates_per_checkpoint),
    Idle("sweep", "sweep is off", ("target-accuracy",),
         lambda d: not (d.config.sweep or d.config.mlperf_logging)),
    Idle("lr-schedule", "the rate is constant", ("lr-staircase",),
         lambda d: d.config.lr_schedule == "const" and not d.config.lr_warmup_params),
]
# fmt: on


@RULES.warning("no-effect")
def idle_options(draft: Draft) -> Problems:
    """Another option leaves this one idle. It is a note if a stronger layer set the other."""
    config = draft.settled
    reported: set[str] = set()
    for cause, why, options, when in IDLE:
        chosen = [
            name
            for name in options
            if name in config.origins and name != cause and name not in reported
            if config.value(name) != OPTIONS[name].default
        ]
        try:
            if not (chosen and when(draft)):
                continue
        except UndecidableError:
            continue
        reported.update(chosen)
        overruled = [name for name in chosen if draft.rank(name) < draft.rank(cause)]
        for name in (name for name in chosen if name not in overruled):
            yield Problem(name, f"{name} has no effect: {why}", f"set {name}: null")
        if overruled:
            message = f"{why}, so there is no effect of {listing(overruled)}"
            yield Problem(cause, message, is_mild=True)
