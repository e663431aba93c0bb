"""The built-in schedules by name, with the parameters that each takes."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple

from ipucli.core.errors import InputError
from ipucli.core.kinds import ListOf, Number
from ipucli.core.parameters import Parameter, Signature
from ipucli.core.words import count
from ipucli.schedules import graphcore
from ipucli.schedules.curve import Curve


class Schedule(NamedTuple):
    """`curve(horizon, **parameters)` fits the schedule to a run."""

    curve: Callable[..., Curve]
    signature: Signature


def _steps_agree(parameters: Mapping[str, Any]) -> None:
    boundaries, values = parameters["boundaries"], parameters["values"]
    if not boundaries:
        hint = "give at least one boundary, or use lr-schedule: const"
        raise InputError("conflicting-parameters", "stepped has no boundaries", hint)
    if len(values) != len(boundaries) + 1:
        raise InputError(
            "conflicting-parameters",
            f"{count(len(values), 'value')} for {count(len(boundaries), 'boundary', 'boundaries')}",
            f"give {len(boundaries) + 1} values: one to start with, and one after each boundary",
        )
    if any(later <= earlier for earlier, later in zip(boundaries, boundaries[1:])):
        hint = "list each boundary once, in rising order"
        raise InputError("conflicting-parameters", "the boundaries do not rise", hint)


_RATE = {"initial_learning_rate": Parameter(Number(0))}
_DECAY = {**_RATE, "epochs_to_total_decay": Parameter(Number(above=0))}
_POWER = {
    **_DECAY,
    "end_learning_rate_ratio": Parameter(Number(0)),
    "power": Parameter(Number(above=0)),
}
_STEPS = {"boundaries": Parameter(ListOf(Number(0))), "values": Parameter(ListOf(Number(0)))}

SCHEDULES = {
    "const": Schedule(graphcore.const, Signature(_RATE)),
    "cosine": Schedule(graphcore.cosine, Signature(_DECAY)),
    "stepped": Schedule(graphcore.stepped, Signature(_STEPS, _steps_agree)),
    "polynomial": Schedule(graphcore.polynomial, Signature(_POWER)),
}
