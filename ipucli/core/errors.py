"""Failures that a user can act on. Each carries the exit status that scripts rely on."""

from __future__ import annotations

import importlib.util
from typing import Any, Sequence

from ipucli.core.findings import Finding, Origin, Severity


class IpucliError(Exception):
    """A failure with a cause in `message` and, where one is known, a fix in `hint`."""

    exit_status = 4

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses take other arguments than `args`, which a process pool would pass them."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class CheckError(IpucliError):
    """Something that the user gave, such as a checkpoint, did not pass a check."""

    exit_status = 1


class DamageError(CheckError):
    """A checkpoint is not whole."""


class ModelError(CheckError):
    """A user's own model cannot be built."""


class ConfigError(CheckError):
    """The config has errors, which are among `findings`."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        errors = (finding for finding in findings if finding.severity is Severity.ERROR)
        super().__init__("; ".join(error.message for error in errors))
        self.findings = tuple(findings)


class UsageError(IpucliError):
    """The command itself was misused."""

    exit_status = 2


class MachineError(IpucliError):
    """The machine lacks something: the SDK, an extra, data or disk space."""

    exit_status = 3


class RunError(IpucliError):
    """The run began and failed."""

    exit_status = 4


class DivergedError(RunError):
    """A loss, a weight or an output has overflowed. All processes of a job find that together."""


class DeviceError(RunError):
    """TensorFlow or Poplar failed. `raw` is what it said, which is too long to show."""

    def __init__(self, message: str, hint: str | None, raw: str) -> None:
        super().__init__(message, hint)
        self.raw = raw


class InputError(Exception):
    """Text that cannot be read. The caller knows its origin, and makes a finding of it."""

    def __init__(
        self, rule: str, message: str, hint: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.message = message
        self.hint = hint
        self.line = line

    def finding(self, origin: Origin, option: str | None = None, about: str = "") -> Finding:
        if self.line not in (None, origin.line):
            origin = origin.at(self.line or 0)
        message = f"{about}: {self.message}" if about else self.message
        return Finding(self.rule, Severity.ERROR, message, self.hint, option, origin)


def install_hint(extra: str) -> str:
    return f"install the {extra} extra, from ipucli's source folder: pip install '.[{extra}]'"


def is_importable(module: str) -> bool:
    """Whether the module is installed. It is not imported."""
    return importlib.util.find_spec(module) is not None


def need_extra(extra: str, module: str, message: str) -> None:
    """Raise `message`, with how to install the extra, unless its module is installed."""
    if not is_importable(module):
        raise MachineError(message, install_hint(extra))
