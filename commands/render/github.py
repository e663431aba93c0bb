"""Findings as GitHub Actions' annotations."""

from __future__ import annotations

import os

from ipucli.core.findings import Finding, Severity, passes
from ipucli.core.text import count
from ipucli.planning.planner import Verdict

from .console import visible

_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}


class Annotations:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._shown: set[str] = set()
        self._entries = self._failed = 0

    def add(self, verdict: Verdict) -> None:
        self._entries += 1
        self._failed += not passes(verdict.findings, strict=self._strict)
        for finding in verdict.findings:
            if (line := self._annotation(finding, verdict)) not in self._shown:
                self._shown.add(line)
                print(line)

    def close(self) -> None:
        print(f"{self._failed:,} of {count(self._entries, 'entry', 'entries')} failed")

    def _annotation(self, finding: Finding, verdict: Verdict) -> str:
        origin, lines = finding.origin, [finding.message]
        if origin.in_preset or not origin.file:  # No line of the repository: mark the entry.
            lines += [f"inherited from {origin.place}"] if finding.inherited else []
            origin = verdict.origin
        if (point := verdict.resolved.point) and finding.severity is Severity.ERROR:
            lines.append(f"at the point {point.name}")
        lines += [f"fix: {finding.hint}"] if finding.hint else []
        where: dict[str, object] = {}
        if origin.file and not origin.in_preset:
            # GitHub wants the path from the repository's root, wherever the step runs.
            root = os.environ.get("GITHUB_WORKSPACE", os.curdir)
            where = {"file": os.path.relpath(origin.file, root), "line": origin.line or 1}
            if origin.columns:
                where.update(col=origin.columns[0] + 1, endColumn=origin.columns[1])
        where["title"] = f"ipucli {finding.rule}"
        level = "error" if not passes([finding], strict=self._strict) else _LEVELS[finding.severity]
        properties = ",".join(f"{key}={_property(str(value))}" for key, value in where.items())
        return f"::{level} {properties}::{'%0A'.join(map(_data, lines))}"


def _data(text: str) -> str:
    return visible(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
