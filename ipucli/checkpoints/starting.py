"""The state that a run starts from: a checkpoint's, or that of its seed and `init-from`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

from ipucli.checkpoints.file import State
from ipucli.checkpoints.lookup import open_checkpoint
from ipucli.core.findings import Finding, Severity
from ipucli.core.words import count, listing
from ipucli.models.initial_weights import initial_weights
from ipucli.planning.plan import Plan
from ipucli.storage.remote import on_this_machine


class StartingPoint(NamedTuple):
    """`memo` is what else the run stored in the checkpoint `path`. `notes` are for the user."""

    state: State
    update: int = 0
    memo: Mapping[str, Any] = {}
    path: Path | None = None
    notes: Sequence[Finding] = ()


def fresh_start(plan: Plan) -> StartingPoint:
    """The seed's weights, and over them the layers that `init-from` has whole."""
    config = plan.config
    weights = initial_weights(plan.graph, plan.seed)
    if not config.init_from:
        return StartingPoint(State(weights, {}))
    checkpoint = open_checkpoint(on_this_machine(config.init_from, config.staging_time_limit))
    taken, left_out = checkpoint.layers_for(plan.graph, config.model_name)
    message = f"{count(len(taken), 'tensor')} come from {checkpoint.path}"
    if left_out:
        message += f"; it has nothing that fits {listing(left_out)}, which start afresh"
    note = Finding("initial-weights", Severity.NOTE, message, option="init-from")
    return StartingPoint(State({**weights, **taken}, {}), notes=[note])
