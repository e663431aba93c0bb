"""Reads `matrix`: the options that a sweep varies, and the values of each."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

from ipucli.config.layer import Merged
from ipucli.config.names import option_name, split_key
from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.config.writer import value_text
from ipucli.core.errors import InputError
from ipucli.core.kinds import Parameters, Raw

# As many as a Slurm array has by default.
MOST_POINTS = 1000
_FIXED = ("matrix", "checkpoint-output-dir", "resume", "time-limit")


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


def _axes(written: str, raw: Raw) -> Iterator[Axis]:
    """A mapping's keys may be dotted, or nested under it."""
    name, key = split_key(written)
    option = OPTIONS.get(name := name if name == "poprun" else option_name(name, in_file=True))
    if name in _FIXED or (option and option.heading is Heading.SOURCE):
        raise InputError("invalid-value", f"{name} cannot vary in a sweep", "set it outside matrix")
    is_nested = option and isinstance(option.kind, Parameters) and key is None
    for own, each in raw.items() if is_nested and isinstance(raw, dict) else [(key, raw)]:
        axis = Axis(name, own, each if isinstance(each, list) else [each], written)
        if not axis.values:
            raise InputError(
                "missing-value", f"{axis.name} has no values", "list them, as in [8, 16]"
            )
        if len({*map(value_text, axis.values)}) < len(axis.values):
            raise InputError("invalid-value", f"{axis.name} has a value twice", "remove one")
        yield axis
