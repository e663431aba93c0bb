"""Findings and errors, in the manner of a compiler."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Iterable

from ipucli.config.text import decode
from ipucli.core.errors import ConfigError, IpucliError
from ipucli.core.findings import Finding, Severity, passes
from ipucli.core.words import count
from ipucli.planning.planner import Verdict

from .console import Terminal, err, out

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "bold blue"}


def show_findings(terminal: Terminal, findings: Iterable[Finding]) -> None:
    for finding in findings:
        label = f"{finding.severity.value}[{finding.rule}]: "
        terminal.hang(label, _STYLES[finding.severity], finding.message, indent=2)
        origin = finding.origin
        if origin.file:
            terminal.say(("  --> ", "dim"), str(origin))
            if text := _source_line(origin.file, origin.line or 0):
                room = max(terminal.width - 10, 30)
                shown = text if len(text) <= room else text[: room - 3] + "..."
                terminal.say((f"{origin.line:>5} | ", "dim"), shown)
        if finding.hint:
            terminal.hang("  fix: ", "green", finding.hint)


def show_verdict(verdict: Verdict, *, strict: bool) -> None:
    show_findings(out, verdict.findings)
    tally = Counter(finding.severity for finding in verdict.findings)
    counts = ", ".join(count(tally[level], level.value) for level in Severity if tally[level])
    passed = passes(verdict.findings, strict=strict)
    mark = ("ok", "bold green") if passed else ("failed", "bold red")
    out.say(mark, f": {verdict.source}", f" ({counts})" if counts else "")


def show_error(error: IpucliError) -> None:
    if isinstance(error, ConfigError):
        show_findings(err, error.findings)
    elif error.exit_status > 128:
        err.hang("", "", error.message)
    else:
        err.hang("error: ", _STYLES[Severity.ERROR], error.message, indent=2)
        if error.hint:
            err.hang("  fix: ", "green", error.hint)


def _source_line(file: str, line: int) -> str:
    lines = _lines(file)
    return lines[line - 1].rstrip().expandtabs(4) if 0 < line <= len(lines) else ""


@lru_cache(maxsize=None)
def _lines(file: str) -> list[str]:
    path = Path(file)
    try:  # A pipe cannot be read a second time.
        return decode(path.read_bytes()).splitlines() if path.is_file() else []
    except OSError:
        return []
