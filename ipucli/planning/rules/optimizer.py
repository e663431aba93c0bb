"""The optimizer, its rate, its loss scaling and the average of the weights."""

from __future__ import annotations

from ipucli.core.text import figure
from ipucli.models.operations import DropBranch
from ipucli.optimizers.catalogue import OPTIMIZERS, rmsprop_decay
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()
_STATIC = "auto-loss-scaling: false and use loss-scaling"


@RULES.error("classifier-epochs-exceed-run")
def classifier_epochs_exceed_run(draft: Draft) -> Problems:
    """The run ends before `classifier-epochs` do."""
    if epochs := draft.config.classifier_epochs:
        length = draft.steps.epoch(draft.steps.total_updates)
        if epochs >= length:
            message = f"the run ends at epoch {figure(length)}, before the backbone would train"
            fix = f"set classifier-epochs: {figure(length / 4)}, or use freeze"
            yield Problem("classifier-epochs", message, fix)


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


@RULES.error("out-of-range")
def rmsprop_decay_below_zero(draft: Draft) -> Problems:
    """RMSprop's decay, 1 - 2^`base_decay_exponent` x global batch, is below 0."""
    if "base_decay_exponent" in draft.config.optimizer_params:
        exponent, batch = draft.config.optimizer_params["base_decay_exponent"], draft.batch.size
        if (decay := rmsprop_decay(exponent, batch)) < 0:
            yield Problem(
                "optimizer-params.base_decay_exponent",
                f"rmsprop's decay is 1 - 2^{figure(exponent)} x global batch {batch:,} = "
                f"{figure(decay)}, and below 0 the weights become NaN",
                f"set optimizer-params.base_decay_exponent: {-batch.bit_length()}, or less",
            )


@RULES.warning("no-effect")
def weight_decay_among_sgd_parameters(draft: Draft) -> Problems:
    """`sgd` is given `weight_decay` in `optimizer-params`."""
    config = draft.config
    decay = config.optimizer_params.get("weight_decay")
    if config.optimizer == "sgd" and decay and not config.auto_loss_scaling:
        message = "weight_decay has no effect among sgd's optimizer-params"
        hint = f"set optimizer-params.weight_decay: null and weight-decay: {figure(decay)}"
        yield Problem("optimizer-params.weight_decay", message, hint)


@RULES.warning("adamw-in-fp16")
def adamw_in_fp16(draft: Draft) -> Problems:
    """`adamw` or `muon` keeps its state in fp16, where the squares of small gradients become 0."""
    config = draft.config
    if config.training and OPTIMIZERS[config.optimizer].needs_fp32 and config.precision == "16.16":
        message = f"{config.optimizer}'s mean of squares underflows in fp16, so some steps are huge"
        yield Problem(draft.blame("precision", "optimizer"), message, "set precision: 16.32")


@RULES.error("state-not-shardable", ipu_only=True)
def state_not_shardable(draft: Draft) -> Problems:
    """`optimizer-state-sharding` is on with `muon`."""
    config = draft.config
    is_sharded = config.training and config.optimizer_state_sharding
    if is_sharded and OPTIMIZERS[config.optimizer].multiplies:
        message = f"{config.optimizer} multiplies matrices, so a replica needs all of its state"
        yield Problem("optimizer-state-sharding", message, "set optimizer-state-sharding: false")


@RULES.warning("no-effect")
def decay_of_rescaled_kernels(draft: Draft) -> Problems:
    """`weight-decay` is set beside `muon`'s `rescale`, which undoes it."""
    config = draft.config
    decays = {
        "weight-decay": config.weight_decay,
        "optimizer-params.weight_decay": config.optimizer_params.get("weight_decay"),
    }
    if config.training and config.optimizer_params.get("rescale"):
        for name in filter(decays.get, decays):
            message = f"{name} has no effect on the kernels that muon rescales"
            yield Problem(name, message, f"set {name}: 0")


@RULES.warning("lars-eeta-zero")
def lars_eeta_zero(draft: Draft) -> Problems:
    """LARS's `eeta` is 0, so its trust in every kernel is 0."""
    if draft.config.optimizer_params.get("eeta") == 0:
        message = "with an eeta of 0, lars never changes a kernel"
        yield Problem("optimizer-params.eeta", message, "set optimizer-params.eeta: 0.001")


@RULES.error("als-needs-sgd")
def als_needs_sgd(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with another optimizer than `sgd`."""
    if draft.config.auto_loss_scaling and draft.config.optimizer != "sgd":
        message = f"auto-loss-scaling works with sgd, not {draft.config.optimizer}"
        yield Problem("optimizer", message, f"set {_STATIC}, or change to sgd")


@RULES.error("als-momentum")
def als_momentum(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with momentum."""
    if draft.config.auto_loss_scaling and draft.config.optimizer_params.get("momentum"):
        message = "auto-loss-scaling works only without momentum"
        fix = f"set optimizer-params.momentum: 0, or {_STATIC}"
        yield Problem("optimizer-params.momentum", message, fix)


@RULES.error("unknown-parameter")
def als_weight_decay_parameter(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with `weight_decay` in `optimizer-params`."""
    config = draft.config
    plain_sgd = config.auto_loss_scaling and config.optimizer == "sgd"
    if plain_sgd and "weight_decay" in config.optimizer_params:
        message = "with auto-loss-scaling, sgd has no 'weight_decay'"
        fix = "set optimizer-params.weight_decay: null"
        yield Problem("optimizer-params.weight_decay", message, fix)


@RULES.error("als-needs-const-schedule")
def als_needs_const_schedule(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with another schedule than `const`."""
    if draft.config.auto_loss_scaling and draft.config.lr_schedule != "const":
        message = f"auto-loss-scaling needs a constant rate, not {draft.config.lr_schedule}"
        yield Problem("lr-schedule", message, f"set {_STATIC}, or change to const")


@RULES.error("als-warmup")
def als_warmup(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with a warm-up."""
    if draft.config.auto_loss_scaling and draft.config.lr_warmup_params:
        message = "auto-loss-scaling needs a constant rate, so it cannot warm up"
        yield Problem("lr-warmup-params", message, f"set lr-warmup-params: null, or {_STATIC}")


@RULES.warning("no-effect")
def static_scale_under_als(draft: Draft) -> Problems:
    """`loss-scaling` is set beside `auto-loss-scaling`."""
    if draft.config.auto_loss_scaling and draft.config.loss_scaling:
        message = "loss-scaling has no effect beside auto-loss-scaling"
        yield Problem("loss-scaling", message, "set loss-scaling: 0")


@RULES.warning("no-effect")
def als_in_fp32(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on at precision 32.32."""
    if draft.config.auto_loss_scaling and draft.config.precision == "32.32":
        message = "auto-loss-scaling has no effect at precision 32.32: no gradient is fp16"
        yield Problem("auto-loss-scaling", message, "set auto-loss-scaling: false")


@RULES.warning("smoothing-too-strong")
def smoothing_too_strong(draft: Draft) -> Problems:
    """`label-smoothing` takes more than half of each label away."""
    if draft.config.training and (share := draft.config.label_smoothing or 0) > 0.5:
        message = f"label-smoothing spreads {share:.0%} of each label over all classes"
        yield Problem("label-smoothing", message, "set label-smoothing: 0.1")
