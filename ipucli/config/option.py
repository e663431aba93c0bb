"""One row of the option table."""

from __future__ import annotations

from dataclasses import field
from enum import Enum
from typing import Any, NamedTuple

from ipucli.core.kinds import Kind


class Heading(Enum):
    """The headings of `--help`, in order."""

    SOURCE = "Where the config comes from"
    MODEL = "Model"
    DATA = "Data"
    BATCH = "Batch and length"
    OPTIMIZER = "Optimizer and learning rate"
    PRECISION = "Precision"
    PIPELINE = "Pipeline"
    VALIDATION = "Validation"
    CHECKPOINTS = "Checkpoints"
    REPORTING = "Reporting"
    DEVICE = "Device"
    COMPILER = "IPU compiler"


class Effect(Enum):
    """Where an option does something. A run names those that it was given and cannot honour."""

    ANYWHERE = "anywhere"
    ON_IPU = "on an IPU"


class Option(NamedTuple):
    """`own` marks what Graphcore's application lacks; only its names can be abbreviated."""

    name: str
    kind: Kind
    default: Any
    help: str
    heading: Heading
    effect: Effect
    own: bool

    @property
    def attribute(self) -> str:
        return self.name.replace("-", "_")


def option(
    heading: Heading,
    kind: Kind,
    default: Any,
    *,
    help: str,
    effect: Effect = Effect.ANYWHERE,
    own: bool = False,
) -> Any:
    """Declare a field of Config. The option takes its name from the field."""
    return field(metadata={"option": Option("", kind, default, help, heading, effect, own)})
