"""The built-in optimizers by name, with the parameters that each takes."""

from __future__ import annotations

from typing import Any, Mapping

from ipucli.core.errors import InputError
from ipucli.core.kinds import Boolean, Number
from ipucli.core.parameters import Parameter, Signature

_MOMENTUM = Parameter(Number(0, 1))


def _one_decay(values: Mapping[str, Any]) -> None:
    if (ways := len(values.keys() & {"base_decay_exponent", "rho"})) != 1:
        rule = "conflicting-parameters" if ways else "missing-parameter"
        raise InputError(rule, "rmsprop needs one of base_decay_exponent and rho", "give one")


OPTIMIZERS = {
    "sgd": Signature(
        {
            "momentum": _MOMENTUM,
            "nesterov": Parameter(Boolean(), False),
            # Graphcore's application accepts and overwrites this one, so it draws a warning.
            "weight_decay": Parameter(Number(0), None),
        }
    ),
    "lars": Signature(
        {
            "momentum": _MOMENTUM,
            "weight_decay": Parameter(Number(0)),
            "eeta": Parameter(Number(0)),
            "epsilon": Parameter(Number(0)),
        }
    ),
    "rmsprop": Signature(
        {
            "momentum": _MOMENTUM,
            "base_decay_exponent": Parameter(Number(-50, 0), None),
            "rho": Parameter(Number(0, below=1), None),
            "epsilon": Parameter(Number(0)),
        },
        _one_decay,
    ),
    "adamw": Signature(
        {
            "beta_1": Parameter(Number(0, below=1), 0.9),
            "beta_2": Parameter(Number(0, below=1), 0.999),
            "epsilon": Parameter(Number(above=0), 1e-8),
            "weight_decay": Parameter(Number(0), None),
        }
    ),
}


def slot_names(name: str, parameters: Mapping[str, Any], *, cycles: bool) -> tuple[str, ...]:
    """The state that it keeps for each weight. A schedule that `cycles` supplies a momentum."""
    has_velocity = cycles or name in ("lars", "adamw") or parameters["momentum"]
    return ("square",) * (name in ("rmsprop", "adamw")) + ("velocity",) * bool(has_velocity)


def rmsprop_decay(base_decay_exponent: float, global_batch: int) -> float:
    """RMSprop's rho. It is given per sample, so its memory spans the same data at any batch."""
    return 1 - float(2**base_decay_exponent) * global_batch
