"""The built-in schedules by name, with the parameters that each takes."""

from __future__ import annotations

from typing import Callable, NamedTuple

from ipucli.core.errors import InputError
from ipucli.core.kinds import Boolean, Choice, Integer, ListOf, Number
from ipucli.core.parameters import Parameter, ParameterValues, Signature
from ipucli.core.text import count, figure
from ipucli.schedules import graphcore, nemo, pytorch
from ipucli.schedules.curve import Curve, Horizon, delayed, stretched


class Schedule(NamedTuple):
    """`curve(horizon, **parameters)` fits it to a run. `function` is what a user registered."""

    curve: Callable[..., Curve]
    signature: Signature
    function: Callable[..., float] | None = None

    def fitted(self, run: Horizon, parameters: ParameterValues) -> Curve:
        curve = self.curve(run, **parameters)
        if self.function:  # A user's own may give these two names another meaning.
            return curve
        # `last_epoch` is PyTorch's word for the last step that is already done.
        if done := parameters.get("last_epoch", -1) + 1:
            curve = delayed(curve, -done)
        by_epoch = parameters.get("interval") == "epoch"
        return stretched(curve, run.updates_per_epoch) if by_epoch else curve


def _steps_agree(parameters: ParameterValues) -> None:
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


def _phases_agree(parameters: ParameterValues) -> None:
    for phase in ("warmup", "hold", "constant"):
        if {f"{phase}_steps", f"{phase}_ratio"} <= parameters.keys():
            message = f"{phase}_steps and {phase}_ratio are both set, and either decides the other"
            raise InputError("conflicting-parameters", message, "remove one of the two")
    if "d_model" not in parameters:  # Noam's lr is a scale, far from any rate that it gives.
        _not_above(parameters, "min_lr", "lr")


def _cycle_agrees(parameters: ParameterValues) -> None:
    _not_above(parameters, "base_lr", "max_lr")
    _not_above(parameters, "base_momentum", "max_momentum")


def _not_above(parameters: ParameterValues, low: str, high: str) -> None:
    if parameters[low] > parameters[high]:
        message = f"{low} {figure(parameters[low])} is above {high} {figure(parameters[high])}"
        raise InputError("conflicting-parameters", message, f"lower {low}, or raise {high}")


def _phase(name: str) -> dict[str, Parameter]:
    return {
        f"{name}_steps": Parameter(Integer(0), None),
        f"{name}_ratio": Parameter(Number(0, 1), None),
    }


def _nemo(curve: Callable[..., Curve], **more: Parameter) -> Schedule:
    return Schedule(curve, Signature({**_NEMO, **more}, _phases_agree))


_RATE = {"initial_learning_rate": Parameter(Number(0))}
_DECAY = {**_RATE, "epochs_to_total_decay": Parameter(Number(above=0))}
_POWER = {
    **_DECAY,
    "end_learning_rate_ratio": Parameter(Number(0)),
    "power": Parameter(Number(above=0)),
}
_STEPS = {"boundaries": Parameter(ListOf(Number(0))), "values": Parameter(ListOf(Number(0)))}

_LR = {"lr": Parameter(Number(0))}
# NeMo hands these two to every schedule.
_POSITION = {"max_steps": Parameter(Integer(1), None), "last_epoch": Parameter(Integer(-1), None)}
_NEMO = {**_LR, **_phase("warmup"), "min_lr": Parameter(Number(0), 0.0), **_POSITION}
_POLYNOMIAL = {"power": Parameter(Number(above=0), 1.0), "cycle": Parameter(Boolean(), False)}
_TIMING = {"interval": Parameter(Choice(["step", "epoch"]), None), **_POSITION}
_GAMMA = Number(above=0, most=1)
_STEP = {**_LR, "step_size": Parameter(Integer(1)), "gamma": Parameter(_GAMMA, 0.1), **_TIMING}
_EXPONENTIAL = {**_LR, "gamma": Parameter(_GAMMA, 0.9), **_TIMING}
_CYCLIC = {
    "base_lr": Parameter(Number(0), 0.001),
    "max_lr": Parameter(Number(0), 0.1),
    "step_size_up": Parameter(Integer(1), 2000),
    "step_size_down": Parameter(Integer(1), None),
    "mode": Parameter(Choice(["triangular", "triangular2", "exp_range"]), "triangular"),
    "gamma": Parameter(_GAMMA, 1.0),
    "cycle_momentum": Parameter(Boolean(), True),
    "base_momentum": Parameter(Number(0, 1), 0.8),
    "max_momentum": Parameter(Number(0, 1), 0.9),
    "lr": Parameter(Number(0), None),
    **_TIMING,
}
_MONITOR = Choice(
    ["loss", "accuracy", "val_loss", "val_accuracy"],
    {"train_loss": "loss", "val_acc": "val_accuracy", "validation_accuracy": "val_accuracy"},
)
_PLATEAU = {
    **_LR,
    "monitor": Parameter(_MONITOR, "loss"),
    "mode": Parameter(Choice(["min", "max"]), "min"),
    "factor": Parameter(Number(above=0, below=1), 0.1),
    "patience": Parameter(Integer(0), 10),
    "threshold": Parameter(Number(0, below=1), 1e-4),
    "threshold_mode": Parameter(Choice(["rel", "abs"]), "rel"),
    "cooldown": Parameter(Integer(0), 0),
    "min_lr": Parameter(Number(0), 0.0),
    "eps": Parameter(Number(0), 1e-8),
    **_POSITION,
}

SCHEDULES = {
    "const": Schedule(graphcore.const, Signature(_RATE)),
    "cosine": Schedule(graphcore.cosine, Signature(_DECAY)),
    "stepped": Schedule(graphcore.stepped, Signature(_STEPS, _steps_agree)),
    "polynomial": Schedule(graphcore.polynomial, Signature(_POWER)),
    "WarmupPolicy": _nemo(nemo.with_phases(nemo.constant)),
    "WarmupHoldPolicy": _nemo(nemo.with_phases(nemo.constant), **_phase("hold")),
    "WarmupAnnealing": _nemo(nemo.with_phases(nemo.linear)),
    "SquareAnnealing": _nemo(nemo.with_phases(nemo.square), min_lr=Parameter(Number(0), 1e-5)),
    "SquareRootAnnealing": _nemo(nemo.with_phases(nemo.square_root)),
    "InverseSquareRootAnnealing": _nemo(nemo.with_phases(nemo.inverse_square_root)),
    "CosineAnnealing": _nemo(nemo.with_phases(nemo.cosine), **_phase("constant")),
    "NoamAnnealing": _nemo(nemo.noam, d_model=Parameter(Integer(1))),
    "PolynomialDecayAnnealing": _nemo(nemo.with_phases(nemo.polynomial), **_POLYNOMIAL),
    "PolynomialHoldDecayAnnealing": _nemo(
        nemo.with_phases(nemo.polynomial), **_phase("hold"), **_POLYNOMIAL
    ),
    "StepLR": Schedule(pytorch.step, Signature(_STEP)),
    "ExponentialLR": Schedule(pytorch.exponential, Signature(_EXPONENTIAL)),
    "CyclicLR": Schedule(pytorch.cyclic, Signature(_CYCLIC, _cycle_agrees)),
    "ReduceLROnPlateau": Schedule(pytorch.on_plateau, Signature(_PLATEAU, _phases_agree)),
}
