"""What a check says about a config, and where the value in question was set."""

from __future__ import annotations

from enum import Enum
from typing import Iterable, NamedTuple


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Origin(NamedTuple):
    """Where a value was set. `place` reads well after "from": "the command line".

    `columns` count from 0, and the second is the first one after the setting.
    """

    place: str
    file: str | None = None
    line: int | None = None
    columns: tuple[int, int] | None = None
    in_preset: bool = False

    def at(self, line: int, columns: tuple[int, int] | None = None) -> Origin:
        """Another line of the same file, if this is in one."""
        return Origin(self.place, self.file, line, columns, self.in_preset) if self.file else self

    def __str__(self) -> str:
        if self.file is None:
            return self.place
        name = self.place if self.in_preset else self.file
        return name if self.line is None else f"{name}:{self.line}"


DEFAULT = Origin("the defaults")
COMMAND_LINE = Origin("the command line")


class Finding(NamedTuple):
    """`inherited` says that the value comes from another entry than the one being judged."""

    rule: str
    severity: Severity
    message: str
    hint: str | None = None
    option: str | None = None
    origin: Origin = DEFAULT
    inherited: bool = False

    def record(self) -> dict[str, object]:
        return {
            "rule": self.rule,
            "severity": self.severity.value,
            "message": self.message,
            "hint": self.hint,
            "option": self.option,
            "file": self.origin.file,
            "line": self.origin.line,
            "inherited_from": self.origin.place if self.inherited else None,
        }


def passes(findings: Iterable[Finding], *, strict: bool = False) -> bool:
    failing = {Severity.ERROR, Severity.WARNING} if strict else {Severity.ERROR}
    return not any(finding.severity in failing for finding in findings)
