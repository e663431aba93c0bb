"""What a check says about a config, and where the value in question was set."""

from __future__ import annotations

from enum import Enum
from typing import Iterable, NamedTuple


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Origin(NamedTuple):
    """Where a value was set. `place` reads well after "from": "the command line"."""

    place: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        if self.file is None:
            return self.place
        return self.file if self.line is None else f"{self.file}:{self.line}"


DEFAULT = Origin("the defaults")
COMMAND_LINE = Origin("the command line")


class Finding(NamedTuple):
    rule: str
    severity: Severity
    message: str
    hint: str | None = None
    option: str | None = None
    origin: Origin = DEFAULT

    def record(self) -> dict[str, object]:
        return {
            "rule": self.rule,
            "severity": self.severity.value,
            "message": self.message,
            "hint": self.hint,
            "option": self.option,
            "file": self.origin.file,
            "line": self.origin.line,
        }


def passes(findings: Iterable[Finding], *, strict: bool = False) -> bool:
    failing = {Severity.ERROR, Severity.WARNING} if strict else {Severity.ERROR}
    return not any(finding.severity in failing for finding in findings)
