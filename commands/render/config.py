"""Lists of configs, and one config's values."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Mapping, Sequence

from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.config.writer import value_text
from ipucli.core.errors import Severity
from ipucli.models.pretrained.hub import hub_name
from ipucli.planning.planner import Verdict
from ipucli.planning.records import differences, origins_record

from .console import Terminal, out
from .findings import show_findings

_NAME_WIDTH = 32


def show_listing(sections: Mapping[str, Sequence[Verdict]]) -> None:
    for number, (title, verdicts) in enumerate(sections.items()):
        if number:
            out.say()
        rows = [_row(verdict) for verdict in verdicts]
        out.table([title, "Model", "Data", "IPUs", "Batch"], rows, right=[3, 4])


def _row(verdict: Verdict) -> list[str]:
    if not (plan := verdict.plan):
        return [str(verdict.name), "(has errors)", "", "", ""]
    model = plan.config.model_title
    if plan.config.pretrained and (hub := hub_name(plan.config.pretrained)):
        model = hub.repository.rpartition("/")[2].partition(".")[0]  # No room for owner and tag.
    what = model, plan.dataset.name
    return [str(verdict.name), *what, f"{plan.ipus:,}", f"{plan.batch.size:,}"]


def show_values(verdict: Verdict, *, defaults: bool) -> None:
    """Under the place that set them, since a line has no room for both."""
    places: dict[str, list[str]] = {}
    for name, origin in origins_record(verdict).items():
        option = OPTIONS[name.replace("_", "-")]
        if option.heading is not Heading.SOURCE and option.name not in verdict.unknown:
            places.setdefault(origin["source"], []).append(option.name)
    out.say(("Config  ", "bold"), verdict.source)
    last = ("the plan", "the defaults")
    for place in sorted(places, key=lambda p: last.index(p) + 1 if p in last else 0):
        if defaults or place != "the defaults":
            out.say()
            out.say((f"From {place}", "bold"))
            for name in places[place]:
                _show_value(verdict, name)
    _show_errors(verdict)


def _show_value(verdict: Verdict, name: str) -> None:
    config, text = verdict.config, value_text(verdict.config.value(name))
    origin = config.origin(name)
    for key, other in config.origins.items():
        if key.startswith(f"{name}.") and other.place != origin.place:
            text += f"; {key.partition('.')[2]} from {other}"
    if verdict.plan and (asked := verdict.plan.asked.value(name)) not in (None, config.value(name)):
        text += f" (asked: {value_text(asked)})"
    line = f"{origin.line or '':>4}  "
    out.hang(f"{line}{name} ".ljust(_NAME_WIDTH + 4), "cyan", text, indent=_NAME_WIDTH + 4)


def show_differences(verdict: Verdict, other: Verdict) -> None:
    out.say((f"- {other.source}", "red"))
    out.say((f"+ {verdict.source}", "green"))
    out.say()
    names = [name.replace("_", "-") for name in differences(verdict, other)]
    for name in names:
        for sign, style, each in (("-", "red", other), ("+", "green", verdict)):
            out.hang(f"{sign} {name}: ", style, value_text(each.config.value(name)), indent=4)
    if not names:
        out.say("They have the same values.")
    _show_errors(verdict)


def _show_errors(verdict: Verdict) -> None:
    if errors := [finding for finding in verdict.findings if finding.severity is Severity.ERROR]:
        out.say()
        show_findings(out, errors)


def show_written(terminal: Terminal, file: Path, name: str, plugins: Sequence[str] = ()) -> None:
    words = ["ipucli", "plan", "--config", f"{file}:{name}"]
    command = shlex.join([*words, "--plugin", *plugins] if plugins else words)
    terminal.say(f"Wrote {name} to {file}. To see it:")
    terminal.say((f"  {command}", "bold"))
