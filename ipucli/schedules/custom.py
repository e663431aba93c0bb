"""Between a user's plain function of the update, and a Schedule."""

from __future__ import annotations

import inspect
import math
import typing
from typing import Any, Callable, Mapping

from ipucli.core.errors import RunError, UsageError
from ipucli.core.kinds import INT32_MAX, Boolean, Integer, Kind, ListOf, Number, Text
from ipucli.core.parameters import REQUIRED, Parameter, Signature
from ipucli.schedules.catalogue import Schedule
from ipucli.schedules.curve import Curve, Horizon

Function = Callable[..., float]

_KINDS: Mapping[str, Kind] = {
    "float": Number(),
    "int": Integer(-INT32_MAX),
    "bool": Boolean(),
    "str": Text(),
    "list[float]": ListOf(Number()),
    "list[int]": ListOf(Integer(-INT32_MAX)),
}
# Nothing is known of its shape, so the search for its peak takes it in this many pieces.
_PIECES = 128


def from_function(name: str, function: Function, types: Mapping[str, Any] | None) -> Schedule:
    arguments = list(inspect.signature(function).parameters.values())
    if len(arguments) < 2:
        hint = "write def schedule(update, run, lr: float)"
        raise UsageError(f"the schedule {name} must take the update and the run", hint)
    named = {a.name: a for a in arguments[2:] if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)}
    parameters = {}
    for key, kind in {**{k: a.annotation for k, a in named.items()}, **(types or {})}.items():
        default = named[key].default if key in named else inspect.Parameter.empty
        parameters[key] = Parameter(
            _kind(name, key, kind), REQUIRED if default is inspect.Parameter.empty else default
        )

    def curve(run: Horizon, **values: Any) -> Curve:
        def rate(t: int) -> float:
            try:
                value = float(function(t, run, **values))
            except Exception as error:  # It is the user's code, and can raise anything.
                cause = f"raises {type(error).__name__}: {error}"
                raise RunError(f"at update {t:,}, {name} {cause}", "mend its function") from error
            if not 0 <= value < math.inf:
                hint = "make it return a finite rate, 0 or more"
                raise RunError(f"at update {t:,}, {name} gives {value}", hint)
            return value

        return Curve(rate, tuple(range(0, run.total_updates, run.total_updates // _PIECES + 1)))

    return Schedule(curve, Signature(parameters), function)


def as_function(name: str, schedule: Schedule) -> Function:
    def function(update: int, run: Horizon, **given: Any) -> float:
        texts = {
            k: [*map(str, v)] if isinstance(v, (list, tuple)) else str(v) for k, v in given.items()
        }
        values, faults = schedule.signature.read(name, texts)  # type: ignore[arg-type]
        for _, fault in faults:
            raise UsageError(fault.message, fault.hint)
        return schedule.fitted(run, values).rate(update)

    function.__doc__ = schedule.curve.__doc__
    return schedule.function or function


def _kind(name: str, key: str, annotation: Any) -> Kind:
    """An annotation may be a type, or with `from __future__ import annotations` its text."""
    is_plain = isinstance(annotation, type) and not typing.get_args(annotation)
    text = (annotation.__name__ if is_plain else str(annotation)).lower().replace("typing.", "")
    if text not in _KINDS:
        hint = f"annotate it as one of {', '.join(_KINDS)}"
        raise UsageError(f"the parameter {key} of {name} has no type that a config can give", hint)
    return _KINDS[text]
