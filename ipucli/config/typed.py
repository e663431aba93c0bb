"""Reads each option's text by its kind, and the axes of a `matrix`, and makes the Config."""

from __future__ import annotations

import math
from typing import Any, Iterator, NamedTuple

from ipucli.config import ipu_options
from ipucli.config.catalogue import CATALOGUE
from ipucli.config.layer import Merged, default_text
from ipucli.config.names import option_name, split_key
from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS, Config
from ipucli.config.writer import value_text
from ipucli.core.errors import DEFAULT, InputError, Origin, Severity
from ipucli.core.kinds import Choice, Kind, Parameters, Raw, UnsetVariableError
from ipucli.core.parameters import REQUIRED, Parameter, Signature
from ipucli.models.builder import NORMS
from ipucli.schedules.curve import WARMUP

_DEFAULTS = {option.attribute: option.default for option in OPTIONS.values()}
_NORM_NAME = Signature({"name": Parameter(Choice(NORMS))})
# As many as a Slurm array has by default.
MOST_POINTS = 1000
_FIXED = ("matrix", "checkpoint-output-dir", "resume", "time-limit")


def read_config(merged: Merged) -> Config:
    """A value that is refused leaves a finding in `merged`, and its default in the Config."""
    values = dict(_DEFAULTS)
    for name, known in (("lr-schedule", CATALOGUE.schedules), ("model-name", CATALOGUE.models)):
        if name in merged.texts and str(merged.texts[name]).lower() not in map(str.lower, known):
            CATALOGUE.discover()
    for name in merged.texts:
        option = OPTIONS.get(name)
        if option and not isinstance(option.kind, Parameters):
            value = read_value(merged, name, CATALOGUE.complete(option.kind))
            values[option.attribute] = option.default if value is None else value
    if "max-steps" in merged.texts:
        values["num_epochs"] = None

    for name, chooser, signature in (
        ("optimizer-params", "optimizer", CATALOGUE.optimizers[values["optimizer"]].signature),
        ("lr-schedule-params", "lr-schedule", CATALOGUE.schedules[values["lr_schedule"]].signature),
    ):
        if chooser in merged.broken:
            merged.broken.add(name)
        owner = values[OPTIONS[chooser].attribute]
        values.update(_read_mapping(merged, name, owner, signature, chooser))
    if merged.texts.get("lr-warmup-params"):
        values.update(_read_mapping(merged, "lr-warmup-params", "the warm-up", WARMUP))
    values.update(_read_norm(merged))
    values["matrix"] = {axis.name: axis.values for axis in read_axes(merged)} or None
    for name in ("ipu-options", "validation-ipu-options"):
        if merged.texts.get(name):
            values[OPTIONS[name].attribute] = _read_ipu_options(merged, name)
    return Config(origins=merged.origins, **values)


def read_value(merged: Merged, name: str, kind: Kind) -> Any:
    """The value of `name`, or None if it is unset or was refused."""
    if name not in merged.texts:
        return None
    try:
        return kind.read(merged.texts[name])
    except InputError as error:
        if isinstance(error, UnsetVariableError) and OPTIONS[name].heading is not Heading.SOURCE:
            finding = error.finding(merged.origins[name], name, about=name)
            hint = "`train` will refuse to start until it is"
            merged.findings.append(finding._replace(severity=Severity.WARNING, hint=hint))
            return error.path
        merged.broken.add(name)
        if name in ("lr-schedule", "model-name"):
            if "plugin" in merged.broken:
                return None  # It may be the plug-in's, whose failure is the one mistake.
            error.hint = f"{error.hint} (--plugin FILE loads your own)"
        merged.findings.append(error.finding(merged.origins[name], name, about=name))
        return None


def _read_norm(merged: Merged) -> dict[str, Any]:
    given = {key: text for key, text in _given(merged, "norm-layer").items() if key == "name"}
    chosen = _read_mapping(merged, "norm-layer", "a norm layer", _NORM_NAME, given=given)
    if not chosen:
        return {}
    name = chosen["norm_layer"]["name"]
    signature = NORMS[name]._replace(parameters={**_NORM_NAME.parameters, **NORMS[name].parameters})
    return _read_mapping(merged, "norm-layer", name, signature)


def _read_ipu_options(merged: Merged, name: str) -> dict[str, Any]:
    values = {}
    for key, nested in _given(merged, name).items():
        for attribute, raw in ipu_options.dotted(key, nested):
            merged.origins[f"{name}.{attribute}"] = merged.origins[f"{name}.{key}"]
            try:
                values[attribute] = ipu_options.read_attribute(attribute, raw)
            except InputError as error:
                about = name if error.rule == "unknown-parameter" else f"{name}.{attribute}"
                merged.findings.append(error.finding(merged.origins[f"{name}.{key}"], name, about))
                merged.broken.add(name)
    return values


def _read_mapping(
    merged: Merged,
    name: str,
    owner: str,
    signature: Signature,
    chooser: str = "",
    given: dict[str, Raw] | None = None,
) -> dict[str, Any]:
    """`{attribute: typed mapping}`, or nothing if the mapping is at fault."""
    if name in merged.broken:
        return {}
    if given is None:
        # A key left over from the option's default counts only where the choice has none itself.
        needed = {key for key, x in signature.parameters.items() if x.default in (REQUIRED, None)}
        given = {
            key: text
            for key, text in _given(merged, name).items()
            if key in needed or f"{name}.{key}" in merged.origins
        }
    values, faults = signature.read(owner, given)
    for key, error in faults:
        origin = _first_origin(merged, f"{name}.{key}", name, chooser)
        about = f"{name}.{key}" if key in signature.parameters else name
        if error.rule == "unknown-parameter" and merged.ranks.get(chooser, -1) > merged.ranks[name]:
            cause = f"these were written for another {chooser}, so set {name} too"
            error.hint = f"{cause}; {error.hint}"
        merged.findings.append(error.finding(origin, name, about))
        merged.broken.add(name)
    return {} if faults else {OPTIONS[name].attribute: values}


def _given(merged: Merged, name: str) -> dict[str, Raw]:
    mapping = merged.texts.get(name)
    return mapping if isinstance(mapping, dict) else default_text(name)


def _first_origin(merged: Merged, *names: str) -> Origin:
    return next((merged.origins[name] for name in names if name in merged.origins), DEFAULT)


class Axis(NamedTuple):
    """An option, or with `key` one key of a mapping. `written` is its key in the matrix."""

    option: str
    key: str | None
    values: list[Raw]
    written: str

    @property
    def name(self) -> str:
        return self.option if self.key is None else f"{self.option}.{self.key}"


def read_axes(merged: Merged) -> list[Axis]:
    """If the matrix has a fault, there are none, and `merged` gets a finding."""
    given, axes = merged.texts.get("matrix"), {}

    def refuse(error: InputError, place: str) -> None:
        merged.findings.append(error.finding(merged.origins[place], "matrix", about="matrix"))
        merged.broken.add("matrix")

    for written, raw in given.items() if isinstance(given, dict) else ():
        try:
            for axis in _axes(written, raw):
                if axis.name in axes:
                    raise InputError("duplicate-key", f"{axis.name} is in it twice", "remove one")
                axes[axis.name] = axis
        except InputError as error:
            refuse(error, f"matrix.{written}")
    if (points := math.prod(len(axis.values) for axis in axes.values())) > MOST_POINTS:
        message = f"it has {points:,} points, and a sweep may have {MOST_POINTS:,}"
        refuse(InputError("out-of-range", message, "give fewer values, or split it"), "matrix")
    return [] if "matrix" in merged.broken else [*axes.values()]


def can_vary(name: str) -> bool:
    return name not in _FIXED and not (name in OPTIONS and OPTIONS[name].heading is Heading.SOURCE)


def _axes(written: str, raw: Raw) -> Iterator[Axis]:
    """A mapping's keys may be dotted, or nested under it."""
    name, key = split_key(written)
    option = OPTIONS.get(name := name if name == "poprun" else option_name(name, in_file=True))
    if not can_vary(name):
        raise InputError("invalid-value", f"{name} cannot vary in a sweep", "set it outside matrix")
    is_nested = option and isinstance(option.kind, Parameters) and key is None
    for own, each in raw.items() if is_nested and isinstance(raw, dict) else [(key, raw)]:
        axis = Axis(name, own, each if isinstance(each, list) else [each], written)
        if not axis.values:
            message = f"{axis.name} has no values"
            raise InputError("missing-value", message, "list them, as in [8, 16]")
        if len({*map(value_text, axis.values)}) < len(axis.values):
            raise InputError("invalid-value", f"{axis.name} has a value twice", "remove one")
        yield axis
