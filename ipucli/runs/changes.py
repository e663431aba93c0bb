"""What has changed since a checkpoint was written, and whether its run may go on."""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple

from ipucli.checkpoints.config import stored_config
from ipucli.checkpoints.lookup import Checkpoint
from ipucli.config.options import OPTIONS, Config
from ipucli.config.writer import value_text
from ipucli.core.errors import ConfigError
from ipucli.core.findings import Finding, Severity
from ipucli.planning.conditions import changes_mathematics
from ipucli.planning.plan import Plan


class OptionChange(NamedTuple):
    option: str
    was: object
    now: object

    def __str__(self) -> str:
        return f"{self.option} was {value_text(self.was)}, and is now {value_text(self.now)}"


def changes_since(checkpoint: Checkpoint, config: Config) -> list[OptionChange]:
    resolved = stored_config(checkpoint)
    if resolved.broken:
        raise ConfigError(resolved.findings)
    pairs = ((name, resolved.config.value(name), config.value(name)) for name in OPTIONS)
    return [
        OptionChange(*each) for each in pairs if each[1] != each[2] and OPTIONS[each[0]].compared
    ]


def check_changes(changes: list[OptionChange], plan: Plan, *, force: bool) -> Iterator[Finding]:
    """Report each change. One that alters the mathematics raises ConfigError, unless forced."""
    findings = []
    for change in changes:
        severity, message, hint = Severity.NOTE, str(change), None
        if changes_mathematics(OPTIONS[change.option], plan):
            severity = Severity.WARNING if force else Severity.ERROR
            message += ", which changes the mathematics"
            hint = f"set {change.option}: {value_text(change.was)}, or add --force"
        origin = plan.config.origin(change.option)
        finding = Finding("config-changed", severity, message, hint, change.option, origin)
        findings.append(finding._replace(hint=None) if force else finding)
    if any(finding.severity is Severity.ERROR for finding in findings):
        raise ConfigError(findings)
    return iter(findings)


def check_same_data(stored: str, now: str, *, force: bool) -> list[Finding]:
    """Compare the fingerprints of the training pictures and labels, where there are both."""
    if not (stored and now) or stored == now:
        return []
    message = "the training pictures or their classes have changed since the checkpoint"
    finding = Finding("config-changed", Severity.WARNING, message, None, "dataset-path")
    if not force:
        hint = "put them back as they were, or add --force"
        raise ConfigError([finding._replace(severity=Severity.ERROR, hint=hint)])
    return [finding]


def check_same_arithmetic(before: Mapping[str, object], now: Mapping[str, object]) -> list[Finding]:
    """A CPU that adds in another order ends with other last bits."""
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    if not changed:
        return []
    changes = "; ".join(f"{name}: {before[name]} then, {now[name]} now" for name in changed)
    message = f"rounding will differ from that of a run that never stopped ({changes})"
    return [Finding("machine-changed", Severity.NOTE, message)]
