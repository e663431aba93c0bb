"""A decay of the learning rate that does not fit into the run."""

from __future__ import annotations

from ipucli.config.writer import value_text
from ipucli.core.words import count, figure
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()
_PARAMETERS = "lr-schedule-params"
_LEAST_SHARE = 2 / 3
# Where a suggested last boundary lies, as a share of the run.
_LAST_DROP = 0.9
_VANISHED = 1e-4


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
        hint = (
            "raise gamma" if is_by_epoch else f"set {_PARAMETERS}.interval: epoch, or raise gamma"
        )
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
