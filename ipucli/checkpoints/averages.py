"""With `ema-decay`, the average of the weights is the model, and so takes their place in a file."""

from __future__ import annotations

from ipucli.checkpoints.file import State

# The slots that hold the average while training, and the weights themselves in a checkpoint.
AVERAGE, LATEST = "average", "latest"


def as_saved(state: State) -> State:
    return _exchanged(state, AVERAGE, LATEST)


def as_trained(state: State) -> State:
    return _exchanged(state, LATEST, AVERAGE)


def _exchanged(state: State, taken: str, left: str) -> State:
    weights, slots = dict(state.weights), dict(state.optimizer)
    for name in (name for name in state.weights if f"{name}/{taken}" in state.optimizer):
        weights[name], slots[f"{name}/{left}"] = slots.pop(f"{name}/{taken}"), weights[name]
    return State(weights, slots)
