"""The state that a run starts from: a checkpoint's, or that of its seed and `init-from`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

from ipucli.checkpoints.config import stored_values
from ipucli.checkpoints.file import Memo, State, read_weights
from ipucli.checkpoints.lookup import Match
from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError, Finding, Severity
from ipucli.core.text import count, few
from ipucli.models.initial_weights import initial_weights
from ipucli.models.pretrained import hub
from ipucli.models.pretrained.hub import class_names
from ipucli.models.pretrained.weights import published_weights
from ipucli.planning.plan import Plan
from ipucli.runs.retention import choose_checkpoint
from ipucli.storage.remote import on_this_machine

_LISTED = 8


class StartingPoint(NamedTuple):
    """`memo` is what else the run stored in the checkpoint `path`. `notes` are for the user."""

    state: State
    update: int = 0
    memo: Memo = Memo()
    path: Path | None = None
    notes: Sequence[Finding] = ()


def fresh_start(plan: Plan) -> StartingPoint:
    """The seed's weights, then the pretrained ones, and last the layers that `init-from` has."""
    config = plan.config
    weights = initial_weights(plan.graph, plan.seed)
    weights.update(pretrained_weights(plan))
    if not config.init_from:
        return StartingPoint(State(weights, {}))
    checkpoint = choose_checkpoint(on_this_machine(config.init_from, config.staging_time_limit))[0]
    match = checkpoint.match(read_weights(checkpoint.path), plan.graph)
    match = _without_other_classes(match, plan, stored_values(checkpoint) or {})
    if not match.loaded:
        message = f"{checkpoint.path} has no layer of {config.model_title}: {_left(match)}"
        hint = "layers load by name, and `ipucli ckpt show` lists the file's"
        raise CheckError(message, hint)
    return StartingPoint(
        State({**weights, **match.weights}, {}), notes=[_note(checkpoint.title, match)]
    )


def pretrained_weights(plan: Plan) -> dict[str, Array]:
    """Its own classifier is kept only for the classes that it was made for."""
    if not (published := plan.published):
        return {}
    folder = hub.fetch(published.name, published.revision)
    dataset, own = plan.dataset, class_names(folder)
    are_same = (dataset.name, dataset.classes) == ("imagenet", 1000) or (
        own and own == dataset.class_names
    )
    keeps = bool(are_same) and published.classes == dataset.classes
    return published_weights(published, folder, plan.graph, with_classifier=keeps)


def _without_other_classes(match: Match, plan: Plan, stored: Mapping[str, Any]) -> Match:
    """A classifier for other classes, or for the same in another order, would start out wrong."""
    theirs, ours = stored.get("class_names"), plan.config.class_names
    last = next((layer for layer in reversed(plan.graph.layers) if layer.weights), None)
    if not (theirs and ours and last and last.name in match.loaded) or tuple(theirs) == ours:
        return match
    return match._replace(
        weights={name: w for name, w in match.weights.items() if name not in last.named_weights},
        loaded=[name for name in match.loaded if name != last.name],
        left={**match.left, last.name: f"is for the classes {few(theirs)} in the file"},
    )


def _note(source: str, match: Match) -> Finding:
    """It is a warning if most layers start afresh, since that is seldom meant."""
    parts = [f"loaded {count(len(match.loaded), 'layer')} from {source}: {few(match.loaded)}"]
    parts += [f"left {len(match.left):,} to start afresh: {_left(match)}"] if match.left else []
    if pairs := [f"{old} as {new}" for old, new in match.renumbered.items()]:
        parts.append(
            f"Keras numbered the file's layers otherwise, so it took {few(pairs, _LISTED)}"
        )
    if match.skipped:
        parts.append(f"skipped {len(match.skipped):,} of the file's: {few(match.skipped, _LISTED)}")
    severity = Severity.WARNING if len(match.left) > len(match.loaded) else Severity.NOTE
    return Finding("initial-weights", severity, "; ".join(parts), option="init-from")


def _left(match: Match) -> str:
    return few((f"{layer} ({why})" for layer, why in match.left.items()), _LISTED)
