"""The learning-rate schedule, and its decay, against the length of the run."""

from __future__ import annotations

import math

from ipucli.config.writer import value_text
from ipucli.core.errors import RunError
from ipucli.core.parameters import ParameterValues
from ipucli.core.text import count, figure, listing
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules
from ipucli.schedules.nemo import Phases

RULES = Rules()
_PARAMETERS = "lr-schedule-params"
_LEAST_SHARE = 2 / 3
# Where a suggested last boundary lies, as a share of the run.
_LAST_DROP = 0.9
_VANISHED = 1e-4


@RULES.error("schedule-fails", spoils=(_PARAMETERS,))
def schedule_fails(draft: Draft) -> Problems:
    """A registered schedule raises, or gives no usable rate, at an update that is sampled."""
    if draft.schedule.function:
        curve = draft.schedule.fitted(draft.horizon, draft.config.lr_schedule_params)
        try:
            curve.peak(draft.steps.total_updates)
        except RunError as error:
            yield Problem("lr-schedule", error.message, error.hint)


@RULES.error("conflicting-parameters", spoils=("lr-warmup-params",))
def two_warmups(draft: Draft) -> Problems:
    """A schedule of NeMo's has its own warm-up, and `lr-warmup-params` is set too."""
    if draft.config.lr_warmup_params and _phases(draft).warmup:
        message = f"{draft.config.lr_schedule} has a warm-up of its own, so there would be two"
        yield Problem("lr-warmup-params", message, "set lr-warmup-params: null")


@RULES.error("phases-exceed-run", spoils=(_PARAMETERS,))
def phases_exceed_run(draft: Draft) -> Problems:
    """The warm-up, hold and constant phases leave no update for the decay."""
    phases = _phases(draft)
    if (phases.hold or phases.constant) and phases.decay < 1:
        lengths = {name: getattr(phases, name) for name in ("warmup", "hold", "constant")}
        key = _key(draft, "hold" if phases.hold else "constant")
        parts = listing(f"{name} {length:,}" for name, length in lengths.items() if length)
        message = f"of {count(phases.total, 'update')}, {parts} leave none for the decay"
        yield Problem(key, message, f"set {key}: 0, or train for longer")


@RULES.error("missing-parameter", spoils=(_PARAMETERS,))
def noam_without_warmup(draft: Draft) -> Problems:
    """`NoamAnnealing` has a warm-up of 0 updates."""
    if draft.config.lr_schedule == "NoamAnnealing" and not _phases(draft).warmup:
        key = _key(draft, "warmup")
        fix = "0.1" if key.endswith("ratio") else max(1, draft.steps.total_updates // 10)
        message = "NoamAnnealing needs a warm-up of at least 1 update"
        yield Problem(key, message, f"set {key}: {fix}")


@RULES.warning("warmup-exceeds-run")
def warmup_exceeds_run(draft: Draft) -> Problems:
    """The run ends before its warm-up does."""
    warmup, steps = draft.curve.warmup, draft.steps
    if warmup >= steps.total_updates:
        key, fix = _key(draft, "warmup"), float(steps.total_updates // 10)
        if draft.config.lr_warmup_params:
            key, fix = "lr-warmup-params.warmup_epochs", steps.epoch(steps.total_updates) / 10
        yield Problem(
            key,
            f"the warm-up takes {count(warmup, 'update')} and the run {steps.total_updates:,}, "
            "so it never reaches the full rate",
            f"set {key}: {0.1 if key.endswith('ratio') else value_text(fix)}, or train for longer",
        )


@RULES.warning("schedule-disagrees-with-run")
def schedule_disagrees_with_run(draft: Draft) -> Problems:
    """A schedule's own `max_steps` is not the run's length, or its `last_epoch` skips updates."""
    given, total = _built_in_parameters(draft), draft.steps.total_updates
    done = given.get("last_epoch", -1) + 1
    if "max_steps" in given and "warmup_steps" in draft.schedule.signature.parameters:
        length = given["max_steps"] - done
        if length != total and not (given.get("cycle") and length < total):
            message = f"the schedule lasts for {count(length, 'update')}, and the run {total:,}"
            key = f"{_PARAMETERS}.max_steps"
            yield Problem(key, message, f"set {key}: null")
    if done:
        message = f"the schedule begins at its update {done:,}, and the run at its first"
        yield Problem(f"{_PARAMETERS}.last_epoch", message, f"set {_PARAMETERS}.last_epoch: null")


@RULES.warning("rate-is-zero")
def rate_is_zero(draft: Draft) -> Problems:
    """The rate has reached 0 with more than 1% of the run to go."""
    curve, total = draft.curve, draft.steps.total_updates
    late = total - 1 - math.ceil(total / 100)
    if late >= 0 and not curve.wave and curve.rate(late) == 0 == curve.rate(total - 1):
        since = curve.end if curve.end is not None and curve.rate(0) else None
        when = "for the last updates" if curve.rate(0) else "throughout"
        when = when if since is None else f"from update {since:,} of {total:,} on"
        hint = "lengthen the schedule, or shorten the run" if curve.rate(0) else "raise the rate"
        yield Problem(_PARAMETERS, f"the rate is 0 {when}, so nothing is learnt there", hint)


@RULES.note("schedule-ends-early")
def schedule_ends_early(draft: Draft) -> Problems:
    """The decay ends with more than a quarter of the run to go, which keeps its last rate."""
    curve, total = draft.curve, draft.steps.total_updates
    rests = curve.end is not None and curve.end < 0.75 * total and curve.rate(total - 1) > 0
    if rests and "max_steps" not in draft.config.lr_schedule_params:
        message = (
            f"the schedule ends at update {curve.end:,} of {total:,}, and the rate then stays "
            f"at {figure(curve.rate(total - 1))}"
        )
        yield Problem(_PARAMETERS, message, "lengthen the schedule, or shorten the run")


@RULES.warning("stepped-staircase-late")
def stepped_staircase_late(draft: Draft) -> Problems:
    """With `lr-staircase`, a `stepped` boundary on a whole epoch acts one epoch late."""
    config = draft.config
    if config.lr_schedule == "stepped" and config.lr_staircase:
        shifts = (config.lr_warmup_params or {}).get("warmup_mode") == "shift"
        delay = draft.curve.warmup if shifts else 0
        boundaries = config.lr_schedule_params["boundaries"]
        epochs = {b: draft.steps.epoch(int(draft.horizon.updates(b)) + delay) for b in boundaries}
        if late := [b for b in boundaries if epochs[b].is_integer() and b >= 0.5]:
            earlier = value_text([b - 0.5 if b in late else b for b in boundaries])
            yield Problem(
                f"{_PARAMETERS}.boundaries",
                f"with lr-staircase, the boundary {figure(late[0])} acts at epoch "
                f"{figure(epochs[late[0]] + 1)} and not {figure(epochs[late[0]])}, since its own "
                "update still has the old rate",
                f"set {_PARAMETERS}.boundaries: {earlier}",
            )


@RULES.error("plateau-needs-validation")
def plateau_needs_validation(draft: Draft) -> Problems:
    """`ReduceLROnPlateau` follows a metric of validation, which does not run during training."""
    plateau = draft.curve.plateau
    if plateau and plateau.follows_validation and not draft.steps.updates_per_validation:
        yield Problem(
            f"{_PARAMETERS}.monitor",
            f"the rate follows {plateau.monitor}, but nothing validates during training",
            "set validations-per-epoch: 1"
            + " and validation: true" * (not draft.config.validation),
        )


@RULES.warning("plateau-mode")
def plateau_mode(draft: Draft) -> Problems:
    """`ReduceLROnPlateau` waits for an accuracy to fall, or for a loss to rise."""
    if plateau := draft.curve.plateau:
        better = "max" if plateau.monitor.endswith("accuracy") else "min"
        if plateau.mode != better:
            message = f"with mode {plateau.mode}, the rate falls while {plateau.monitor} improves"
            yield Problem(f"{_PARAMETERS}.mode", message, f"set {_PARAMETERS}.mode: {better}")


@RULES.warning("no-effect")
def idle_schedule_parameters(draft: Draft) -> Problems:
    """A schedule is given a parameter that changes nothing in it."""
    config, given = draft.config, _built_in_parameters(draft)
    idle = {}
    if given.get("cycle") and given.get("max_steps", math.inf) >= draft.steps.total_updates:
        idle["cycle"] = "it acts only after the schedule's own max_steps"
    if config.lr_schedule in ("StepLR", "ExponentialLR", "CyclicLR", "ReduceLROnPlateau"):
        idle["max_steps"] = f"{config.lr_schedule} has no length"
    if config.lr_schedule == "CyclicLR":
        idle["lr"] = "CyclicLR goes from base_lr to max_lr"
        if given["mode"] != "exp_range" and given["gamma"] != 1:
            idle["gamma"] = "only exp_range uses it"
    for key in (key for key in idle if key in given):
        name = f"{_PARAMETERS}.{key}"
        yield Problem(name, f"{key} has no effect: {idle[key]}", f"set {name}: null")


def _phases(draft: Draft) -> Phases:
    return Phases.of(draft.horizon, _built_in_parameters(draft))


def _built_in_parameters(draft: Draft) -> ParameterValues:
    """A user's own schedule may use NeMo's names for something else."""
    return {} if draft.schedule.function else draft.config.lr_schedule_params


def _key(draft: Draft, phase: str) -> str:
    """A phase's parameter, in the form that the config uses."""
    form = "ratio" if f"{phase}_ratio" in draft.config.lr_schedule_params else "steps"
    return f"{_PARAMETERS}.{phase}_{form}"


@RULES.warning("decay-never-begins")
def decay_never_begins(draft: Draft) -> Problems:
    """The run ends before `stepped`, or one of PyTorch's schedules, can lower the rate."""
    curve, steps, given = draft.curve, draft.steps, draft.config.lr_schedule_params
    name, total = draft.config.lr_schedule, steps.total_updates
    if curve.warmup >= total:
        return  # Another rule says so.
    never = f"so in a run of {_length(draft)} the rate never falls"
    own_steps = total // steps.updates_per_epoch if given.get("interval") == "epoch" else total
    if name == "stepped" and _never_drops(draft):
        message = f"the first boundary is at epoch {figure(given['boundaries'][0])}, {never}"
        yield _problem("boundaries", message, _fitted_boundaries(draft))
    elif name == "StepLR" and given["gamma"] < 1 and 0 < curve.rate(total - 1) == given["lr"]:
        message = f"step_size is {given['step_size']:,}, {never}"
        yield _problem("step_size", message, max(1, own_steps // 3))
    elif curve.wave and curve.wave_start + curve.wave[0] >= total:
        message = f"step_size_up is {given['step_size_up']:,}, {never}"
        yield _problem("step_size_up", message, max(1, own_steps // 4))
    elif plateau := curve.plateau:
        period = steps.updates_per_epoch
        period = steps.updates_per_validation if plateau.follows_validation else period
        # The first check only sets the best, and one at the very end changes no update.
        if period and (checks := (total - 1) // period) < plateau.patience + 2:
            message = f"patience is {count(plateau.patience, 'check')}, {never}"
            yield _problem("patience", message, max(0, checks // 3 - 1))


@RULES.warning("decay-cut-short")
def decay_cut_short(draft: Draft) -> Problems:
    """The run covers less than two thirds of a `cosine`, `polynomial` or `stepped` decay."""
    curve, total, name = draft.curve, draft.steps.total_updates, draft.config.lr_schedule
    if name not in ("cosine", "polynomial", "stepped") or curve.warmup >= total:
        return
    end = max(curve.corners)
    if (
        total >= _LEAST_SHARE * end
        or not curve.rate(total - 1)
        or curve.rate(end) == curve.rate(total - 1)
    ):
        return
    message = (
        f"the decay lasts until epoch {draft.steps.epoch(end):.4g}, so a run of {_length(draft)} "
        f"ends at a rate of {curve.rate(total - 1):.3g} and not {curve.rate(end):.3g}"
    )
    if name != "stepped":
        yield _problem("epochs_to_total_decay", message, float(f"{_epochs_to_decay(draft):.4g}"))
    elif not _never_drops(draft):
        yield _problem("boundaries", message, _fitted_boundaries(draft))


@RULES.warning("decay-too-fast")
def decay_too_fast(draft: Draft) -> Problems:
    """`ExponentialLR` or `StepLR` is under 1/10,000 of its rate for three quarters of the run."""
    given, early = draft.config.lr_schedule_params, draft.steps.total_updates // 4
    if draft.config.lr_schedule not in ("ExponentialLR", "StepLR") or early < draft.curve.warmup:
        return
    if draft.curve.rate(early) < _VANISHED * given["lr"]:
        is_by_epoch = given.get("interval") == "epoch"
        message = (
            f"{draft.config.lr_schedule} counts {'epochs' if is_by_epoch else 'updates'}, so the "
            f"rate is {draft.curve.rate(early):.2g} after a quarter of the run"
        )
        hint = f"set {_PARAMETERS}.interval: epoch, or " * (not is_by_epoch) + "raise gamma"
        yield Problem(f"{_PARAMETERS}.gamma", message, hint)


def _problem(key: str, message: str, fitting: object) -> Problem:
    hint = f"set {_PARAMETERS}.{key}: {value_text(fitting)}, or train for longer"
    return Problem(f"{_PARAMETERS}.{key}", message, hint)


def _never_drops(draft: Draft) -> bool:
    total, first = draft.steps.total_updates, draft.config.lr_schedule_params["values"][0]
    return max(draft.curve.corners) >= total and draft.curve.rate(total - 1) == first


def _length(draft: Draft) -> str:
    steps = draft.steps
    epochs, rest = divmod(steps.total_updates, steps.updates_per_epoch)
    updates = count(steps.total_updates, "update")
    return updates if rest else f"{count(epochs, 'epoch')} ({updates})"


def _epochs_to_decay(draft: Draft) -> float:
    """A warm-up that shifts the schedule leaves it less of the run."""
    shifts = (draft.config.lr_warmup_params or {}).get("warmup_mode") == "shift"
    return draft.steps.epoch(draft.steps.total_updates - draft.curve.warmup * shifts)


def _fitted_boundaries(draft: Draft) -> list[float]:
    boundaries = draft.config.lr_schedule_params["boundaries"]
    scale = _LAST_DROP * _epochs_to_decay(draft) / (boundaries[-1] or 1)
    return [float(f"{boundary * scale:.3g}") for boundary in boundaries]
